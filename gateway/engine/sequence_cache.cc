#include "gateway/engine/sequence_cache.h"

#include <algorithm>
#include <utility>

#include "common/kernels/layout.h"

namespace hearth {
namespace {

// A template writes an earlier turn without the last few tokens of its prompt, such as <think>.
constexpr size_t kUnsettledTokens = 16;

// A checkpoint ends a step, which is not worth it for fewer tokens.
constexpr size_t kLeastSpared = 2 * kPageTokens;

size_t page_start(size_t position) { return position - position % kPageTokens; }

}  // namespace

SequenceCache::SequenceCache(const EngineLimits& limits)
    : has_state_(limits.has_state), pages_(limits.kv_pages()), checkpoints_(limits.checkpoints) {
  for (size_t slot = limits.sequences; slot > 0; --slot) free_slots_.push_back(slot - 1);
}

size_t SequenceCache::start(const Prompt& prompt, Holding& holding) {
  holding.slot = free_slots_.back();
  free_slots_.pop_back();
  const Tokens skippable = prompt.tokens.first(std::min(prompt.skippable, prompt.tokens.size()));
  if (!has_state_) return pages_.reuse(skippable, holding.table);

  const std::vector<uint64_t> known = pages_.find(skippable, holding.table.scope);
  if (const std::optional<Checkpoints::Found> found = checkpoints_.deepest(known)) {
    holding.restore = found->number;
    holding.last_checkpoint = found->pages * kPageTokens;
  }
  const size_t near_end =
      page_start(prompt.tokens.size() - std::min(prompt.tokens.size(), kUnsettledTokens));
  const auto if_worthwhile = [&](size_t position) {
    return position >= holding.last_checkpoint + kLeastSpared ? std::min(position, near_end) : 0;
  };
  // The second is where this prompt parts from an earlier one.
  holding.landmarks = {if_worthwhile(page_start(prompt.system_tokens)),
                       if_worthwhile(known.size() * kPageTokens), near_end};
  std::ranges::sort(holding.landmarks);
  return pages_.reuse(skippable.first(holding.last_checkpoint), holding.table);
}

std::optional<size_t> SequenceCache::checkpoint_within(size_t first, size_t end,
                                                       const Holding& holding) {
  const auto* const next = std::ranges::upper_bound(holding.landmarks, first);
  if (next == holding.landmarks.end()) return std::nullopt;
  if (*next <= end) return *next;
  const size_t last = page_start(end);
  if (last > first && last >= holding.last_checkpoint + Checkpoints::kInterval) return last;
  return std::nullopt;
}

void SequenceCache::place(Slice& slice, Holding& holding) {
  const size_t first = slice.first_position;
  const size_t end = first + slice.tokens.size();
  const std::optional<size_t> stop = checkpoint_within(first, end, holding);
  holding.save = stop ? checkpoints_.reserve() : std::nullopt;
  if (stop && holding.save) {
    holding.last_checkpoint = *stop;
    slice.tokens = slice.tokens.first(*stop - first);
    slice.outputs -= std::min(slice.outputs, end - *stop);
  }
  pages_.extend(first + slice.tokens.size(), holding.table);
  slice.pages = holding.table.pages;
  slice.slot = holding.slot.value_or(0);
  slice.restore = std::exchange(holding.restore, std::nullopt);
  slice.save = holding.save;
  slice.replayed = std::exchange(holding.accepted, 0);
}

void SequenceCache::make_room(size_t tokens, Slice& slice, Holding& holding) {
  pages_.extend(slice.first_position + slice.tokens.size() + tokens, holding.table);
  slice.pages = holding.table.pages;
}

void SequenceCache::accept(size_t computed, size_t accepted, Holding& holding) {
  pages_.shrink(computed, holding.table);
  holding.accepted = accepted;
}

void SequenceCache::share(Tokens prompt, Holding& holding) {
  pages_.share(prompt, holding.table);
  const std::optional<uint32_t> saved = std::exchange(holding.save, std::nullopt);
  if (!saved) return;
  const size_t position = holding.last_checkpoint;
  checkpoints_.attach(*saved, pages_.serial(holding.table, position / kPageTokens - 1),
                      position == holding.landmarks[0] || position == holding.landmarks[1]);
}

void SequenceCache::release(Tokens prompt, Holding& holding) {
  pages_.release(has_state_ ? prompt.first(page_start(prompt.size())) : prompt, holding.table);
  if (holding.slot) free_slots_.push_back(*holding.slot);
  holding = {holding.table};
}

void SequenceCache::forget_all() {
  pages_.forget_all();
  checkpoints_.forget_all();
}

}  // namespace hearth
