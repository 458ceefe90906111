#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace hearth {

// The neurons of a set, or the experts, that one token runs.
struct Selection {
  // The numbers are the worker protocol's.
  enum class Kind : uint32_t { kAll = 0, kList = 1, kThreshold = 2, kExperts = 3 };

  Kind kind = Kind::kAll;
  std::span<const uint32_t> neurons;  // For kList and kExperts: positions in the set, ascending.
  std::span<const float> weights;     // For kExperts: one for each of those.

  // That part of the list from `first` to end - 1.
  std::span<const uint32_t> between(uint32_t first, uint32_t end) const {
    const auto from = std::ranges::lower_bound(neurons, first);
    return {from, std::lower_bound(from, neurons.end(), end)};
  }
};

// A selection as it lies in shared memory, apart from its list.
struct SharedSelection {
  Selection::Kind kind;
  uint32_t count;
};

}  // namespace hearth
