#pragma once

#include <array>
#include <cstddef>

#include "common/model/groups.h"

namespace hearth {

// A group of a grid type, as it lies in Hearth's layouts.
struct PackedGrid {
  std::array<uint32_t, 3> words{};  // Coding::bits of them are in use.
  uint16_t extras = 0;
  uint16_t factor = 0;

  // Group `g` of a file's block.
  static PackedGrid of(WeightType type, const std::byte* block, unsigned g);

  CodedGroup coded(const Coding& coding) const;
};

}  // namespace hearth
