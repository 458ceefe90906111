#pragma once

#include <utility>

#include "common/kernels/simd/codes.h"
#include "common/model/grids.h"

namespace hearth::HEARTH_ISA {

// Plain loads beat the gather instructions on AMD, and on Intel since their microcode was patched.
template <size_t... kLane>
HEARTH_SIMD_INLINE Words look_up_words(const uint32_t* table, Words indices,
                                       std::index_sequence<kLane...> /*lanes*/) {
  alignas(kVectorBytes) uint32_t places[kLanes];
  store(places, indices);
  __asm__("" : "+m"(places));  // Or the compiler would extract them one by one, which is slower.
  return Words{table[places[kLane]]...};
}

// A GridGroup in each lane.
template <WeightType kType>
struct GridLanes {
  static constexpr Coding kCoding = coding_of(kType);
  static constexpr bool kEverySign = GridGroup::stores_every_sign(kCoding);

  HEARTH_SIMD_INLINE Ints sub_scales() const {
    return as<Ints>(kCoding.sub_scale_bytes() > 0 ? extras : signs >> 28);
  }

  HEARTH_SIMD_INLINE Bytes run(Words indices, int number) const {
    Words all_signs = signs;
    if constexpr (!kEverySign) {
      Words parity = signs ^ signs << 16;
      parity ^= parity << 8;
      parity ^= parity << 4;
      all_signs = (signs & 0x0FFFFFFF) | ((parity ^ signs) & 0xF0000000);
    }
    Words sizes = point(indices, kCoding.bits == 2 ? number : 2 * number);
    if constexpr (kCoding.bits == 3) sizes |= point(indices, 2 * number + 1) << 4;
    return as<Bytes>(sizes | (all_signs << (3 - number) & kRunSigns));
  }

  // The first or the second quad of a run.
  HEARTH_SIMD_INLINE static CodesOf<kType> quad(Bytes run, int which) {
    return codes_of<kType>(byte_field<4>(run, 4 * which, 0));
  }

  Words signs, extras;

 private:
  HEARTH_SIMD_INLINE Words point(Words indices, int i) const {
    constexpr int kHighBits = kCoding.index_bits - 8;
    Words index = indices >> i % 4 * 8 & 255;
    if constexpr (kHighBits > 0) {
      index |= (kEverySign ? extras : signs >> 20) >> i * kHighBits & ((1U << kHighBits) - 1) << 8;
    }
    return look_up_words(kGrids.data() + grid_start(kCoding), index,
                         std::make_index_sequence<kLanes>());
  }
};

}  // namespace hearth::HEARTH_ISA
