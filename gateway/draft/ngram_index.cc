#include "gateway/draft/ngram_index.h"

#include <algorithm>
#include <array>
#include <bit>

namespace hearth {
namespace {

constexpr std::array<size_t, 4> kOrders = {1, 2, 4, 8};

size_t common_suffix(std::span<const int32_t> text, size_t end) {
  size_t length = 0;
  while (length < std::min(end, NgramIndex::kLongestMatch) &&
         text[end - 1 - length] == text[text.size() - 1 - length])
    ++length;
  return length;
}

}  // namespace

void NgramIndex::reset(size_t max_tokens) {
  constexpr size_t kMaxEntries = size_t{1} << 20;
  table_.assign(std::min(std::bit_ceil(2 * kOrders.size() * max_tokens), kMaxEntries), 0);
  indexed_ = 0;
  last_ = {};
}

// The text has one more token than at the last call.
void NgramIndex::add(std::span<const int32_t> text) {
  // A passage that is being copied goes on, even past a token that was changed in it.
  Match best{.next = last_.next + 1};
  if (best.next < text.size()) best.length = common_suffix(text, best.next);
  uint64_t hash = 0;
  size_t hashed = 0;
  for (const size_t order : kOrders) {
    if (order > text.size()) break;
    for (; hashed < order; ++hashed) {
      const auto token = static_cast<uint32_t>(text[text.size() - 1 - hashed]);
      hash = (std::rotl(hash, 29) + token + 1) * 0x9E3779B97F4A7C15U;
    }
    uint32_t& entry = table_[hash >> 40 & (table_.size() - 1)];
    // A shorter run may have just taken the same entry.
    const size_t length = entry < text.size() ? common_suffix(text, entry) : 0;
    if (length > best.length) best = {length, entry};
    entry = text.size();
  }
  last_ = best;
}

NgramIndex::Match NgramIndex::find(std::span<const int32_t> text) {
  while (indexed_ < text.size()) add(text.first(++indexed_));
  return last_;
}

}  // namespace hearth
