#include "gateway/engine/kv_pages.h"

#include <algorithm>

#include "common/kernels/layout.h"

namespace hearth {

KvPages::KvPages(size_t count) : pages_(count) {
  for (size_t page = count; page > 0; --page) free_.push_back(page - 1);
}

KvPages::Key KvPages::next_key(Tokens prompt, const Lease& lease) {
  const Tokens rest = prompt.subspan(lease.listed * kPageTokens);
  return {lease.listed > 0 ? lease.pages[lease.listed - 1] : -1 - static_cast<int64_t>(lease.scope),
          {rest.begin(), rest.begin() + std::min(rest.size(), kPageTokens)}};
}

size_t KvPages::reuse(Tokens prompt, Lease& lease) {
  lease.epoch = epoch_;
  for (;; ++lease.listed) {
    const Key key = next_key(prompt, lease);
    const auto found = key.second.size() == kPageTokens ? tree_.find(key) : tree_.end();
    if (found == tree_.end()) return lease.listed * kPageTokens + take_over(key, lease);
    hold(found->second);
    lease.pages.push_back(found->second);
  }
}

// A page that is not full cannot be shared, since its rest will be written. It can change hands,
// but only if all that it holds is wanted: or else its reuse would let a prompt be guessed token by
// token. Returns how many tokens that is.
size_t KvPages::take_over(Key wanted, Lease& lease) {
  for (; !wanted.second.empty(); wanted.second.pop_back()) {
    const auto found = tree_.find(wanted);
    if (found == tree_.end()) continue;
    const uint32_t page = found->second;
    hold(page);
    unlist(page);
    lease.pages.push_back(page);
    break;
  }
  return wanted.second.size();
}

void KvPages::extend(size_t tokens, Lease& lease) {
  while (lease.pages.size() * kPageTokens < tokens) {
    const uint32_t page = free_.empty() ? unused_.front() : free_.back();
    if (!free_.empty()) free_.pop_back();
    hold(page);
    unlist(page);
    lease.pages.push_back(page);
  }
}

void KvPages::share(Tokens prompt, Lease& lease) {
  while (lease.epoch == epoch_ && (lease.listed + 1) * kPageTokens <= prompt.size()) {
    list_next(prompt, lease);
  }
}

void KvPages::list_next(Tokens prompt, Lease& lease) {
  uint32_t& own = lease.pages[lease.listed];
  const auto [entry, is_new] = tree_.emplace(next_key(prompt, lease), own);
  ++lease.listed;
  if (is_new) {
    pages_[own].entry = entry;
  } else {  // Another sequence was first with the same tokens.
    hold(entry->second);
    drop(std::exchange(own, entry->second));
  }
}

void KvPages::release(Tokens prompt, Lease& lease) {
  share(prompt, lease);
  if (lease.epoch == epoch_ && lease.listed * kPageTokens < prompt.size()) list_next(prompt, lease);
  std::for_each(lease.pages.rbegin(), lease.pages.rend(), [this](uint32_t page) { drop(page); });
  lease = {lease.scope};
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
