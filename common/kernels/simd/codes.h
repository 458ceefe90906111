#pragma once

#include <algorithm>

#include "common/kernels/simd/floats.h"

// What the kernels for rows and for `down` share of a Coding.
namespace hearth::HEARTH_ISA {

template <WeightType kType>
using CodesOf = CodeBytes<coding_of(kType).full_range()>;

// What stands for a value of 0 in CodeBytes.
constexpr int zero_code(WeightType type) {
  const Coding coding = coding_of(type);
  if (coding.full_range()) return kFullRangeBias;
  if (!coding.has_table()) return coding.zero;
  return round_up(std::ranges::max(coding.values()), kMiddleNibble);
}

// Every code in CodeBytes is below this.
constexpr int code_limit(WeightType type) {
  const Coding coding = coding_of(type);
  return coding.full_range() ? 128 : coding.has_table() ? 2 * zero_code(type) : 1 << coding.bits;
}

// A table's small values are lifted above zero, which spares AVX2 the work of their signs.
template <WeightType kType>
inline constexpr CodeTable kLiftedTable = [] {
  CodeTable table = coding_of(kType).values();
  for (int8_t& value : table)
    value = static_cast<int8_t>(value + (coding_of(kType).full_range() ? 0 : zero_code(kType)));
  return table;
}();

// The kBits bits at `from` in each byte, moved to `to`.
template <unsigned kBits>
HEARTH_SIMD_INLINE Bytes byte_field(Bytes bytes, int from, int to) {
  const auto words = as<Words>(bytes);
  const Words moved = from >= to ? words >> (from - to) : words << (to - from);
  return as<Bytes>(moved & (0x01010101U * (((1U << kBits) - 1) << to)));
}

template <WeightType kType>
HEARTH_SIMD_INLINE CodesOf<kType> codes_of(Bytes bytes) {
  return CodesOf<kType>::of(
      coding_of(kType).has_table() ? look_up(kLiftedTable<kType>.data(), bytes) : bytes);
}

// A Scaling for each lane, for integer sums of products of (code - kCentre).
template <WeightType kType, int kCentre>
struct LaneScaling {
  static constexpr Coding kCoding = coding_of(kType);
  // What is left of the zero point becomes part of the minimum.
  static constexpr int kRest = zero_code(kType) - kCentre;
  static constexpr bool kHasMinimum = kCoding.minimums || kRest != 0;

  // `words` are the sub-scales, with their sign if they are single bytes.
  HEARTH_SIMD_INLINE static LaneScaling of(Floats factors, Floats minimum_factors, Ints words,
                                           int half) {
    LaneScaling result{factors, minimum_factors};
    if constexpr (kCoding.sub_scales == SubScales::kScale) {
      result.scale *= to_floats(words);
    } else if constexpr (kCoding.sub_scales == SubScales::kExponent) {
      // Subnormal scales become 0, and any byte gives a finite one.
      const Ints exponents = words & 255;
      result.scale = as<Floats>((exponents + (exponents != 0)) << 23);
    } else if constexpr (kCoding.has_grid()) {
      result.scale *=
          fma(to_floats(words >> 4 * half & 15), splat(2 * kCoding.unit()), splat(kCoding.unit()));
    } else if constexpr (kCoding.sub_scales == SubScales::kTwoScales) {
      result.scale *= to_floats(as<Ints>(as<Words>(words) << (24 - 8 * half)) >> 24);
    } else if constexpr (kCoding.sub_scales == SubScales::kTwoPairs) {
      result.scale *= to_floats(words >> 8 * half & 15);
      result.minimum *= to_floats(words >> (8 * half + 4) & 15);
    } else if constexpr (kCoding.sub_scales == SubScales::kScaleAndMinimum) {
      result.scale *= to_floats(words & 255);
      result.minimum *= to_floats(words >> 8);
    }
    if constexpr (kRest != 0) {
      const Floats rest = splat(float{kRest});
      result.minimum =
          kCoding.minimums ? fma(result.scale, rest, result.minimum) : result.scale * rest;
    }
    return result;
  }

  // total + the products' real value. `input_totals` are the real sums of their inputs.
  HEARTH_SIMD_INLINE Floats add(Floats total, Floats products, Floats input_scales,
                                Floats input_totals) const {
    total = fma(products, scale * input_scales, total);
    return kHasMinimum ? fnma(minimum, input_totals, total) : total;
  }

  Floats scale, minimum;
};

}  // namespace hearth::HEARTH_ISA
