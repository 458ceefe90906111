#include "gateway/steps/expert_cache.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace hearth {
namespace {

constexpr float kHalfLifeTokens = 32;
// A prompt counts as this many tokens at most, so that the answer soon outweighs it.
constexpr size_t kPromptTokens = 64;
// Earlier text only breaks the first ties.
constexpr float kEarlierTokens = 4;
// The lead that is worth an upload, in picks.
constexpr float kMargin = 0.5F;
// Far below one pick, and far above the subnormal numbers, which are slow.
constexpr float kLeastCount = 1e-20F;

// The numbers with the highest keys, in falling order. Few get in, so it is quick on a long list.
class Leaders {
 public:
  explicit Leaders(size_t most) : most_(most) {}

  void offer(float key, size_t number) {
    if (entries.size() == most_ && key <= entries.back().first) return;
    if (entries.size() == most_) entries.pop_back();
    const auto place =
        std::ranges::find_if(entries, [&](const auto& entry) { return entry.first < key; });
    entries.emplace(place, key, number);
  }

  std::vector<std::pair<float, uint32_t>> entries;

 private:
  size_t most_;
};

}  // namespace

ExpertCache::ExpertCache(std::span<const float> rates, std::vector<uint32_t> occupants,
                         size_t first_expert)
    : occupants_(std::move(occupants)),
      has_slot_(rates.size()),
      filling_(occupants_.size()),
      first_expert_(first_expert) {
  for (const float rate : rates) counts_.push_back(kEarlierTokens * rate);
  for (const uint32_t expert : occupants_) has_slot_.at(expert) = 1;
}

void ExpertCache::count(std::span<const uint32_t> picks, size_t tokens, size_t longest) {
  const auto passed = static_cast<float>(std::min(longest, kPromptTokens));
  const float decay = std::exp2(-passed / kHalfLifeTokens);
  for (float& count : counts_) count = count < kLeastCount ? 0 : count * decay;
  for (const uint32_t expert : picks) counts_[expert] += passed / static_cast<float>(tokens);
}

std::vector<ExpertCache::Swap> ExpertCache::choose(size_t most) {
  if (most == 0) return {};
  Leaders wanted(most);
  for (size_t expert = first_expert_; expert < counts_.size(); ++expert) {
    if (has_slot_[expert] == 0 && counts_[expert] > 0) wanted.offer(counts_[expert], expert);
  }
  Leaders weakest(most);
  for (size_t slot = 0; slot < occupants_.size(); ++slot) {
    if (!filling_[slot])
      weakest.offer(occupants_[slot] == kNone ? kMargin : -counts_[occupants_[slot]], slot);
  }
  std::vector<Swap> swaps;
  for (size_t i = 0; i < std::min(wanted.entries.size(), weakest.entries.size()); ++i) {
    const auto [count, expert] = wanted.entries[i];
    const auto [negated, slot] = weakest.entries[i];
    if (count <= kMargin - negated) break;
    swaps.push_back({slot, expert, vacate(slot)});
    occupants_[slot] = expert;
    has_slot_[expert] = 1;
    filling_[slot] = true;
  }
  return swaps;
}

uint32_t ExpertCache::vacate(uint32_t slot) {
  const uint32_t expert = std::exchange(occupants_[slot], kNone);
  if (expert != kNone) has_slot_[expert] = 0;
  return expert;
}

}  // namespace hearth
