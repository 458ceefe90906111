#pragma once

#include <cstddef>
#include <cstdint>

#include "common/base/arithmetic.h"
#include "common/model/coding.h"

// How weights lie in memory on every device; docs/reference/weights.md has the pictures. These
// structs are views: they own nothing, and their addresses belong to whichever device holds them.
//
// A plane of p bits holds that many bits of each of a group's codes, in p words of 32 bits. Code i
// is in byte i % 4p, from bit p * (i / 4p) on. So one shift and one mask of a word give a quad:
// four neighbouring codes, a byte each.
namespace hearth {

inline constexpr size_t kTileGroups = 8;
inline constexpr size_t kTile = kGroup * kTileGroups;
inline constexpr size_t kQuad = 4;
inline constexpr size_t kGroupQuads = kGroup / kQuad;
inline constexpr int kMiddleNibble = 8;
inline constexpr size_t kRowAlignment = 16;  // A GPU loads this many bytes at a time.

// A matrix whose rows are dotted with an input. A row of floats is plain. A row of codes is its
// tiles, then each group's sub-scales, each block's factor, and each block's minimum factor.
//
// A group's words are those of its low plane and then its high plane. In a tile of n groups (8, or
// fewer in the last), word k * n + g is word k of group g. So each lane of a vector stays within
// one group, and one vector of scales serves a whole tile. A grid type has the words of its
// GridGroup.
struct RowMatrix {
  const std::byte* data = nullptr;
  WeightType type = WeightType::kF32;
  size_t rows = 0;
  size_t columns = 0;  // Whole blocks, and a multiple of kGroup.

  constexpr size_t sub_scale_offset() const { return round_up(code_bytes(type, columns), 8); }
  // Of the factors, or for 1 the minimum factors.
  constexpr size_t factor_offset(size_t which = 0) const {
    const Coding coding = coding_of(type);
    const size_t groups = columns / kGroup;
    return sub_scale_offset() + groups * coding.sub_scale_bytes() +
           which * round_up(groups / coding.block_groups() * sizeof(uint16_t), 8);
  }
  constexpr size_t stride() const {
    return round_up(factor_offset(coding_of(type).factors()), kRowAlignment);
  }
  constexpr size_t bytes() const { return rows * stride(); }
  constexpr const std::byte* row(size_t index) const { return data + index * stride(); }
};

// `down`, stored by neuron. Codes are the file's, unchanged. A neuron's row is the low planes of
// each 32 columns, and then their high planes.
//
// The neurons that shared a group in the file form a group here, which has a vector of sub-scales.
// Its block has a vector of factors, and maybe one of minimum factors. A group holds 1 to kGroup
// neurons, as some may live on another worker.
//
// The neurons of a grid type share their indices, so they have no rows. Ahead of its vector of
// extras, each group has a vector for each word of its GridGroup, whichever of its neurons are
// held.
//
// If `row_scaled`, the file's blocks ran along the neuron, and the row ends with their factors.
struct DownMatrix {
  const std::byte* codes = nullptr;   // [neurons][stride()]
  const std::byte* scales = nullptr;  // Each group's sub-scales, then each block's factors.
  // [groups + 1]. With sub-scales, each group's block() follows, with its first_half() or for a
  // grid its members().
  const uint32_t* group_starts = nullptr;
  WeightType type = WeightType::kF32;
  size_t neurons = 0;
  size_t groups = 0;
  size_t width = 0;  // A multiple of kGroup.
  size_t blocks = groups;
  bool row_scaled = false;  // Only for Q4_0 and Q8_0.

  // Whether its kernels take activations as they are, and not rounded by group.
  constexpr bool takes_floats() const { return is_float(type) || row_scaled; }
  constexpr bool has_sub_scales() const { return coding_of(type).sub_scales != SubScales::kNone; }
  constexpr bool has_grid() const { return coding_of(type).has_grid(); }

  // Where a row's high planes start, or its factors.
  constexpr size_t rest_offset() const { return width * coding_of(type).low_bits() / 8; }
  constexpr size_t stride() const {
    if (has_grid()) return 0;
    const size_t factor_bytes = row_scaled ? width / kGroup * sizeof(uint16_t) : 0;
    return round_up(code_bytes(type, width) + factor_bytes, kRowAlignment);
  }
  constexpr size_t grid_bytes() const { return has_grid() ? code_bytes(type, width * kGroup) : 0; }
  constexpr size_t sub_scale_bytes() const {
    return grid_bytes() + width * coding_of(type).sub_scale_bytes();
  }
  constexpr size_t factor_bytes() const {
    return row_scaled ? 0 : width * coding_of(type).factors() * sizeof(uint16_t);
  }
  // With its share of a whole block's factors.
  constexpr size_t group_scale_bytes() const {
    return sub_scale_bytes() + factor_bytes() / coding_of(type).block_groups();
  }
  constexpr size_t scale_bytes() const {
    return groups * sub_scale_bytes() + blocks * factor_bytes();
  }
  constexpr size_t bytes() const { return neurons * stride() + scale_bytes(); }
  constexpr size_t table_words() const { return (has_sub_scales() ? 3 : 1) * groups + 1; }

  constexpr const std::byte* row(size_t neuron) const { return codes + neuron * stride(); }
  constexpr const std::byte* sub_scales(size_t group) const {
    return scales + group * sub_scale_bytes();
  }
  constexpr const std::byte* factors(size_t block) const {
    return sub_scales(groups) + block * factor_bytes();
  }
  constexpr size_t block(size_t group) const {
    return has_sub_scales() ? group_starts[groups + 1 + 2 * group] : group;
  }
  // How many of the group's neurons take its first scaling. Not for a grid.
  constexpr size_t first_half(size_t group) const {
    return coding_of(type).halves() == 2 ? group_starts[groups + 2 + 2 * group]
                                         : group_starts[group + 1] - group_starts[group];
  }
  // A bit for each place that one of the group's neurons takes, in their order. Those of the second
  // scaling start at place 16, and those of a grid keep their places in the file's group.
  constexpr uint32_t members(size_t group) const {
    if (has_grid()) return group_starts[groups + 2 + 2 * group];
    const auto run = [](size_t count) { return (uint64_t{1} << count) - 1; };
    const size_t rest = group_starts[group + 1] - group_starts[group] - first_half(group);
    return run(first_half(group)) | run(rest) << kGroup / 2;
  }
  constexpr unsigned place(size_t group, size_t neuron) const {
    const uint32_t taken = members(group);
    size_t earlier = neuron - group_starts[group];
    unsigned at = 0;
    while (at + 1 < kGroup && ((taken >> at & 1) == 0 || earlier-- > 0)) ++at;
    return at;
  }
};

// The matrix, with a type that the compiler knows.
template <WeightType kType, typename Matrix>
constexpr Matrix typed(Matrix matrix) {
  matrix.type = kType;
  return matrix;
}

// Calls `action` with the matrix's type and its takes_floats(), as compile-time constants.
template <typename Action>
void with_down_type(const DownMatrix& matrix, Action action) {
  with_type(matrix.type, [&](auto type) {
    constexpr WeightType kType = decltype(type)::value;
    if constexpr (kType == WeightType::kQ4_0 || kType == WeightType::kQ8_0) {
      if (matrix.row_scaled) return action(type, std::true_type());
    }
    action(type, std::bool_constant<is_float(kType)>());
  });
}

// 256 input values rounded to 8 bits per group, in the lanes of a weight tile: codes[k][g] holds
// values 4k to 4k + 3 of group g. Groups past the end of the input are all zero.
struct alignas(32) InputTile {
  int8_t codes[kGroup / 4][kTileGroups][4];
  float scales[kTileGroups];
  int32_t offsets[kTileGroups];  // kMiddleNibble times the sum of the group's codes.
  float totals[2][kTileGroups];  // The sum of each half's rounded values.
};

// Positions in a page of the KV cache.
inline constexpr size_t kPageTokens = 32;

}  // namespace hearth
