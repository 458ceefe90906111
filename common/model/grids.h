#pragma once

#include <array>
#include <cstdint>

#include "common/model/coding.h"
#include "common/model/grid_points.h"

// A grid type has no code for each weight. An index picks a point of its grid, which gives the
// magnitudes of eight weights (in IQ3, of four), and the signs lie apart. Kernels turn those into a
// *run*: a word of eight 4-bit table codes, of which code i is in byte i % 4, from bit 4 * (i / 4)
// on. The functions here are constexpr so that CUDA kernels may call them.
namespace hearth {

inline constexpr unsigned kGroupRuns = kGroup / 8;
inline constexpr uint32_t kRunSigns = 0x88888888;

// Every type's points, as the low three bits of a run's codes.
inline constexpr auto kGrids = [] {
  std::array<uint32_t, 2560> grids{};
  size_t point = 0;
  for (const std::string_view points :
       {kIq2XxsPoints, kIq2XsPoints, kIq2SPoints, kIq3XxsPoints, kIq3SPoints}) {
    unsigned i = 0;
    for (const char digit : points) {
      if (digit != ' ')
        grids[point] |= static_cast<uint32_t>(digit - '0') << (i % 4 * 8 + i / 4 * 4);
      i = digit == ' ' ? 0 : i + 1;
      point += digit == ' ' ? 1 : 0;
    }
  }
  return grids;
}();

// Where a type's own start in kGrids.
constexpr size_t grid_start(const Coding& coding) {
  return (coding.bits == 2 ? 0 : 256 + 512 + 1024) + (size_t{1} << coding.index_bits) - 256;
}

// A group is Coding::bits words: the low bytes of its indices, and then its signs. Run r has its
// signs in bit r of each nibble. With two bytes of extras, those hold the sub-scales and then the
// indices' high bits. With fewer, the last sign of each run makes its parity even, and the top
// nibble holds what the extras have no room for.
struct GridGroup {
  static constexpr bool stores_every_sign(const Coding& coding) {
    return coding.sub_scale_bytes() == 2;
  }
  // The word of indices that a run needs.
  static constexpr unsigned index_word(const Coding& coding, unsigned run) {
    return coding.bits == 2 ? 0 : run / 2;
  }

  constexpr unsigned sub_scales(const Coding& coding) const {
    return coding.sub_scale_bytes() > 0 ? extras & 255 : signs >> 28;
  }

  // `indices` is the run's index_word(), and `grids` is kGrids.
  constexpr uint32_t run(const Coding& coding, const uint32_t* grids, uint32_t indices,
                         unsigned number) const {
    uint32_t all_signs = signs;
    if (!stores_every_sign(coding)) {
      uint32_t parity = signs << 4;
      for (unsigned apart = 16; apart >= 4; apart /= 2) parity ^= parity << apart;
      all_signs = (signs & 0x0FFFFFFF) | (parity & 0xF0000000);
    }
    const unsigned high_bits = coding.index_bits - 8;
    const uint32_t high = stores_every_sign(coding) ? extras >> 8 : signs >> 28;
    const auto point = [&](unsigned i) {
      const uint32_t index =
          (indices >> i % 4 * 8 & 255) | (high >> i * high_bits & ((1U << high_bits) - 1)) << 8;
      return grids[grid_start(coding) + index];
    };
    const uint32_t sizes =
        coding.bits == 2 ? point(number) : point(2 * number) | point(2 * number + 1) << 4;
    return sizes | (all_signs << (3 - number) & kRunSigns);
  }

  uint32_t signs = 0;
  uint32_t extras = 0;
};

}  // namespace hearth
