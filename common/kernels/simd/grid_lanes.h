#pragma once

#include <utility>

#include "common/kernels/simd/codes.h"
#include "common/model/grids.h"

namespace hearth::HEARTH_ISA {

// A GridGroup in each lane.
template <WeightType kType>
struct GridLanes {
  static constexpr Coding kCoding = coding_of(kType);
  static constexpr bool kEverySign = GridGroup::stores_every_sign(kCoding);
  static constexpr int kIndexWords = kCoding.bits - 1;

  HEARTH_SIMD_INLINE Ints sub_scales() const {
    return as<Ints>(kCoding.sub_scale_bytes() > 0 ? extras : signs >> 28);
  }

  HEARTH_SIMD_INLINE Words all_signs() const {
    if constexpr (kEverySign) return signs;
    Words parity = signs ^ signs << 16;
    parity ^= parity << 8;
    parity ^= parity << 4;
    return (signs & 0x0FFFFFFF) | ((parity ^ signs) & 0xF0000000);
  }

  // Indices i and i + 2, in 16 bits each.
  HEARTH_SIMD_INLINE Words index_pair(int i) const {
    constexpr int kHighBits = kCoding.index_bits - 8;
    const Words low = indices[i / 4] >> i % 2 * 8 & 0x00FF00FF;
    if constexpr (kHighBits == 0) return low;
    const Words high = kEverySign ? extras >> 8 : signs >> 28;
    const Words twice = high | high << (16 - 2 * kHighBits);
    return low | (twice << (8 - i * kHighBits) & ((1U << kHighBits) - 1) * 0x01000100);
  }

  Words indices[2], signs, extras;
};

// The runs of each lane's group.
struct GridRuns {
  template <WeightType kType>
  HEARTH_SIMD_INLINE CodesOf<kType> quad(int number) const {
    return codes_of<kType>(byte_field<4>(as<Bytes>(runs[number / 2]), number % 2 * 4, 0));
  }

  Words runs[kGroupRuns];
};

// For one half of each lane of an index_pair(). Plain loads beat the gather instructions on AMD,
// and on Intel since their microcode was patched.
template <size_t... kLane>
HEARTH_SIMD_INLINE Words look_up_points(const uint32_t* grid, const uint64_t* pairs, int half,
                                        std::index_sequence<kLane...> /*lanes*/) {
  return Words{grid[static_cast<uint16_t>(pairs[kLane / 2] >> (kLane % 2 * 32 + 16 * half))]...};
}

inline constexpr size_t kGridBatch = 16;

// For source.lanes(first) and on, up to kGridBatch of them. The indices go through memory, in a
// pass of their own, because a look-up that must wait for its index takes twice as long.
template <WeightType kType, typename Source>
HEARTH_SIMD void expand_grids(const Source& borrowed, size_t first, size_t count, GridRuns* out) {
  using Lanes = GridLanes<kType>;
  const Source source = borrowed;  // Or each store to `out` might change it.
  const uint32_t* grid = kGrids.data() + grid_start(Lanes::kCoding);
  alignas(kVectorBytes) uint64_t pairs[kGridBatch][2 * Lanes::kIndexWords][kLanes / 2];
  for (size_t n = 0; n < count; ++n) {
    const Lanes lanes = source.lanes(first + n);
    HEARTH_UNROLL
    for (int i = 0; i < 2 * Lanes::kIndexWords; ++i)
      store(pairs[n][i], lanes.index_pair(i / 2 * 4 + i % 2));
  }
  for (size_t n = 0; n < count; ++n) {
    source.fetch_ahead(first + n);
    const Words signs = source.lanes(first + n).all_signs();
    HEARTH_UNROLL
    for (unsigned run = 0; run < kGroupRuns; ++run) {
      Words codes = signs << (3 - run) & kRunSigns;
      HEARTH_UNROLL
      for (int part = 0; part < Lanes::kIndexWords; ++part) {
        const int i = Lanes::kIndexWords * run + part;
        codes |= look_up_points(grid, pairs[n][i / 4 * 2 + i % 2], i % 4 / 2,
                                std::make_index_sequence<kLanes>())
                 << 4 * part;
      }
      out[n].runs[run] = codes;
    }
  }
}

}  // namespace hearth::HEARTH_ISA
