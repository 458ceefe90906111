#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace hearth {

// Decides which experts have the slots of one pool for all layers: those with the highest counts of
// recent picks. Experts are numbered across the layers. It knows nothing of memory or of workers.
// Not thread-safe.
class ExpertCache {
 public:
  static constexpr uint32_t kNone = UINT32_MAX;

  struct Swap {
    uint32_t slot;
    uint32_t expert;
    uint32_t evicted;  // kNone if the slot was empty.
  };

  // `rates` has each expert's picks per token on earlier text, and `occupants` each slot's expert.
  // Those below `first_expert` never get a slot.
  ExpertCache(std::span<const float> rates, std::vector<uint32_t> occupants,
              size_t first_expert = 0);

  // The picks of one step, whose longest sequence had `longest` of its `tokens`.
  void count(std::span<const uint32_t> picks, size_t tokens, size_t longest);

  // Up to `most` swaps, the best first. Their slots are left alone until settle().
  std::vector<Swap> choose(size_t most);
  void settle(uint32_t slot) { filling_[slot] = false; }

  // Empties a slot, and returns the expert that it held or was to get, or kNone.
  uint32_t vacate(uint32_t slot);

 private:
  std::vector<float> counts_;
  std::vector<uint32_t> occupants_;
  std::vector<uint8_t> has_slot_;  // By expert.
  std::vector<bool> filling_;      // By slot.
  size_t first_expert_;
};

}  // namespace hearth
