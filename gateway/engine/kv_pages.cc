#include "gateway/engine/kv_pages.h"

#include <algorithm>

#include "common/kernels/layout.h"

namespace hearth {

KvPages::KvPages(size_t count) : pages_(count) {
  for (size_t page = count; page > 0; --page) free_.push_back(page - 1);
}

KvPages::Key KvPages::next_key(Tokens prompt, const PageTable& table) {
  const Tokens rest = prompt.subspan(table.listed * kPageTokens);
  return {table.listed > 0 ? table.pages[table.listed - 1] : -1 - static_cast<int64_t>(table.scope),
          {rest.begin(), rest.begin() + std::min(rest.size(), kPageTokens)}};
}

size_t KvPages::reuse(Tokens prompt, PageTable& table) {
  table.epoch = epoch_;
  for (;; ++table.listed) {
    const Key key = next_key(prompt, table);
    const auto found = key.second.size() == kPageTokens ? tree_.find(key) : tree_.end();
    if (found == tree_.end()) return table.listed * kPageTokens + take_over(key, table);
    hold(found->second);
    table.pages.push_back(found->second);
  }
}

std::vector<uint64_t> KvPages::find(Tokens prompt, uint64_t scope) const {
  std::vector<uint64_t> serials;
  for (PageTable path{scope}; (path.listed + 1) * kPageTokens <= prompt.size(); ++path.listed) {
    const auto found = tree_.find(next_key(prompt, path));
    if (found == tree_.end()) break;
    path.pages.push_back(found->second);
    serials.push_back(pages_[found->second].serial);
  }
  return serials;
}

std::optional<uint64_t> KvPages::serial(const PageTable& table, size_t index) const {
  if (table.epoch != epoch_ || index >= table.listed) return std::nullopt;
  return pages_[table.pages[index]].serial;
}

// A page that is not full cannot be shared, since its rest will be written. It can change hands,
// but only if all that it holds is wanted: or else its reuse would let a prompt be guessed token by
// token. Returns how many tokens that is.
size_t KvPages::take_over(Key wanted, PageTable& table) {
  for (; !wanted.second.empty(); wanted.second.pop_back()) {
    const auto found = tree_.find(wanted);
    if (found == tree_.end()) continue;
    const uint32_t page = found->second;
    hold(page);
    unlist(page);
    table.pages.push_back(page);
    break;
  }
  return wanted.second.size();
}

void KvPages::extend(size_t tokens, PageTable& table) {
  while (table.pages.size() * kPageTokens < tokens) {
    const uint32_t page = free_.empty() ? unused_.front() : free_.back();
    if (!free_.empty()) free_.pop_back();
    hold(page);
    unlist(page);
    table.pages.push_back(page);
  }
}

void KvPages::shrink(size_t tokens, PageTable& table) {
  for (; table.pages.size() > ceil_div(tokens, kPageTokens); table.pages.pop_back())
    drop(table.pages.back());
}

void KvPages::share(Tokens prompt, PageTable& table) {
  while (table.epoch == epoch_ && (table.listed + 1) * kPageTokens <= prompt.size()) {
    list_next(prompt, table);
  }
}

void KvPages::list_next(Tokens prompt, PageTable& table) {
  uint32_t& own = table.pages[table.listed];
  const auto [entry, is_new] = tree_.emplace(next_key(prompt, table), own);
  ++table.listed;
  if (is_new) {
    pages_[own].entry = entry;
    pages_[own].serial = ++serials_;
  } else {  // Another sequence was first with the same tokens.
    hold(entry->second);
    drop(std::exchange(own, entry->second));
  }
}

void KvPages::release(Tokens prompt, PageTable& table) {
  share(prompt, table);
  if (table.epoch == epoch_ && table.listed * kPageTokens < prompt.size()) list_next(prompt, table);
  std::for_each(table.pages.rbegin(), table.pages.rend(), [this](uint32_t page) { drop(page); });
  table = {table.scope};
}

void KvPages::forget_all() {
  ++epoch_;
  free_.insert(free_.end(), unused_.begin(), unused_.end());
  unused_.clear();
  tree_.clear();
  for (Page& page : pages_) page.entry.reset();
}

void KvPages::hold(uint32_t page) {
  if (pages_[page].users++ == 0 && pages_[page].entry) unused_.erase(pages_[page].place);
}

void KvPages::drop(uint32_t page) {
  if (--pages_[page].users > 0) return;
  if (pages_[page].entry) {
    pages_[page].place = unused_.insert(unused_.end(), page);
  } else {
    free_.push_back(page);
  }
}

void KvPages::unlist(uint32_t page) {
  if (const auto entry = std::exchange(pages_[page].entry, std::nullopt)) tree_.erase(*entry);
}

}  // namespace hearth
