#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "common/model/weight_type.h"

// What all types of codes have in common, and all that kernels know of them:
//
//   weight = scale * value(code) - minimum
//   scale = factor * sub-scale       minimum = minimum factor * sub-minimum
//
// A block has F16 factors, and each of its groups may have small integers under them. These are
// kept apart because their product is not exact in F16.
namespace hearth {

// What a group's word of integers holds, from the low end.
enum class SubScales : uint8_t {
  kNone,
  kScale,            // A signed byte.
  kScaleAndMinimum,  // A byte each.
  kExponent,         // A byte e, for a scale of 2^(e - 128). There is no factor.
  kOdd,              // Four bits s, for 2s + 1 of the table's unit.
  kTwoOdds,          // The same for each half of the group.
  kTwoScales,        // A signed byte for each half of the group.
  kTwoPairs,         // For each half, four bits of scale and four of minimum.
};

struct Scaling {
  float scale;
  float minimum;
};

// Which values a type's 4-bit codes look up. In all but the first, bit 3 is the sign.
enum class ValueTable : uint8_t { kNone, kNonLinear, kFp4, kIq2, kIq3Xxs, kIq3S };

using CodeTable = std::array<int8_t, 16>;

inline constexpr std::array<CodeTable, 6> kCodeTables = {{
    {},
    {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
    {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12},
    {8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43, 0, 0, 0, 0, 0},
    {4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62},
    {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15},
}};

struct Coding {
  unsigned bits;  // Of a code, or of a float. For a grid, the words of a group.
  int zero = 0;   // A code's value is the code less this. It is 0 or the middle code.
  SubScales sub_scales = SubScales::kNone;
  bool minimums = false;
  ValueTable table = ValueTable::kNone;
  uint8_t index_bits = 0;  // Of a point of its grid, if it has one; see grids.h.

  constexpr bool has_table() const { return table != ValueTable::kNone; }
  constexpr bool has_grid() const { return index_bits > 0; }
  constexpr const CodeTable& values() const { return kCodeTables[static_cast<size_t>(table)]; }
  constexpr float unit() const {
    return table == ValueTable::kIq2 ? 0.125F : table == ValueTable::kIq3Xxs ? 0.25F : 1;
  }

  // Values take a whole signed byte. Those of the other codings fit in 7 bits.
  constexpr bool full_range() const { return bits == 8 || table == ValueTable::kNonLinear; }

  // Codes lie in one or two planes of 1, 2, 4 or 8 bits each.
  constexpr unsigned low_bits() const { return bits >= 8 ? bits : bits >= 4 ? 4 : 2; }
  constexpr unsigned high_bits() const { return bits - low_bits(); }

  // Parts of a group that each have their own scaling.
  constexpr unsigned halves() const { return sub_scales >= SubScales::kTwoOdds ? 2 : 1; }
  constexpr unsigned block_groups() const {
    return sub_scales == SubScales::kNone || sub_scales == SubScales::kExponent ? 1 : 8;
  }
  constexpr unsigned factors() const {
    return bits > 8 || sub_scales == SubScales::kExponent ? 0 : minimums ? 2 : 1;
  }
  // For a grid, those of GridGroup::extras.
  constexpr unsigned sub_scale_bytes() const {
    if (has_grid()) return (index_bits - 8U) * (bits - 1);
    if (sub_scales == SubScales::kNone) return 0;
    return sub_scales == SubScales::kScale || sub_scales == SubScales::kExponent ? 1 : 2;
  }

  constexpr Scaling scaling(float factor, float minimum_factor, unsigned word,
                            unsigned half) const {
    const unsigned byte = word >> 8 * half & 255;
    const auto times = [](float value, int count) { return value * static_cast<float>(count); };
    switch (sub_scales) {
      case SubScales::kNone: return {factor, minimum_factor};
      case SubScales::kExponent:
        return {std::bit_cast<float>(byte < 2 ? 1U << (21 + byte) : (byte - 1) << 23), 0};
      case SubScales::kOdd:
      case SubScales::kTwoOdds: return {times(factor * unit(), 2 * (word >> 4 * half & 15) + 1), 0};
      case SubScales::kScaleAndMinimum:
        return {times(factor, byte), times(minimum_factor, word >> 8 & 255)};
      case SubScales::kTwoPairs:
        return {times(factor, byte & 15), times(minimum_factor, byte >> 4)};
      default: return {times(factor, static_cast<int8_t>(byte)), 0};
    }
  }

  constexpr int value(uint8_t code) const {
    return has_table() ? values()[code] : bits == 8 ? static_cast<int8_t>(code) : code - zero;
  }

  constexpr float weight(Scaling scaling, int value) const {
    const float scaled = scaling.scale * static_cast<float>(value);
    return minimums ? scaled - scaling.minimum : scaled;
  }
};

constexpr Coding coding_of(WeightType type) {
  switch (type) {
    case WeightType::kF32: return {32};
    case WeightType::kF16:
    case WeightType::kBF16: return {16};
    case WeightType::kQ8_0: return {8};
    case WeightType::kQ4_0: return {4, 8};
    case WeightType::kQ5_0: return {5, 16};
    case WeightType::kQ4_1: return {4, 0, SubScales::kNone, true};
    case WeightType::kQ5_1: return {5, 0, SubScales::kNone, true};
    case WeightType::kQ2_K: return {2, 0, SubScales::kTwoPairs, true};
    case WeightType::kQ3_K: return {3, 4, SubScales::kTwoScales};
    case WeightType::kQ4_K: return {4, 0, SubScales::kScaleAndMinimum, true};
    case WeightType::kQ5_K: return {5, 0, SubScales::kScaleAndMinimum, true};
    case WeightType::kQ6_K: return {6, 32, SubScales::kTwoScales};
    case WeightType::kIQ4_NL: return {4, 0, SubScales::kNone, false, ValueTable::kNonLinear};
    case WeightType::kIQ4_XS: return {4, 0, SubScales::kScale, false, ValueTable::kNonLinear};
    case WeightType::kIQ2_XXS: return {2, 0, SubScales::kOdd, false, ValueTable::kIq2, 8};
    case WeightType::kIQ2_XS: return {2, 0, SubScales::kTwoOdds, false, ValueTable::kIq2, 9};
    case WeightType::kIQ2_S: return {2, 0, SubScales::kTwoOdds, false, ValueTable::kIq2, 10};
    case WeightType::kIQ3_XXS: return {3, 0, SubScales::kOdd, false, ValueTable::kIq3Xxs, 8};
    case WeightType::kIQ3_S: return {3, 0, SubScales::kOdd, false, ValueTable::kIq3S, 9};
    case WeightType::kMXFP4: return {4, 0, SubScales::kExponent, false, ValueTable::kFp4};
  }
  return {32};
}

// The bytes of `count` weights, without their scales.
constexpr size_t code_bytes(WeightType type, size_t count) {
  return count * coding_of(type).bits / 8;
}

}  // namespace hearth
