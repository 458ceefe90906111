#include "common/kernels/elements.h"

#include <algorithm>
#include <cstring>

#include "common/model/blocks.h"
#include "common/model/grid_blocks.h"

namespace hearth {
namespace {

// Code `index` of a plane whose words lie `word_stride` bytes apart.
unsigned plane_code(const std::byte* plane, size_t word_stride, unsigned bits, size_t index) {
  if (bits == 0) return 0;
  const size_t quad = index / kQuad;
  const auto byte = static_cast<unsigned>(plane[(quad & (bits - 1)) * word_stride + index % kQuad]);
  return byte >> (quad & ~size_t{bits - 1}) & ((1U << bits) - 1);
}

uint8_t code_at(const Coding& coding, const std::byte* low, const std::byte* high,
                size_t word_stride, size_t index) {
  return plane_code(low, word_stride, coding.low_bits(), index) |
         plane_code(high, word_stride, coding.high_bits(), index) << coding.low_bits();
}

GroupScales scales_at(const Coding& coding, const std::byte* factor,
                      const std::byte* minimum_factor, const std::byte* sub_scales) {
  GroupScales scales;
  if (coding.factors() > 0) scales.factor = load_bits(factor);
  if (coding.minimums) scales.minimum_factor = load_bits(minimum_factor);
  std::copy_n(sub_scales, coding.sub_scale_bytes(),
              reinterpret_cast<std::byte*>(&scales.sub_scales));
  return scales;
}

// `stored` has the group's extras for its sub-scales.
CodedGroup grid_at(const Coding& coding, const std::byte* words, size_t word_stride,
                   GroupScales stored) {
  PackedGrid group{.extras = stored.sub_scales, .factor = stored.factor};
  for (size_t k = 0; k < coding.bits; ++k) std::memcpy(&group.words[k], words + k * word_stride, 4);
  return group.coded(coding);
}

uint8_t down_code(const DownMatrix& matrix, size_t neuron, size_t column) {
  const Coding coding = coding_of(matrix.type);
  const std::byte* row = matrix.row(neuron);
  const size_t words_before = column / kGroup * 4;
  return code_at(coding, row + words_before * coding.low_bits(),
                 row + matrix.rest_offset() + words_before * coding.high_bits(), 4,
                 column % kGroup);
}

}  // namespace

float float_at(WeightType type, const std::byte* row, size_t index) {
  if (type == WeightType::kF32) return reinterpret_cast<const float*>(row)[index];
  const uint16_t bits = reinterpret_cast<const uint16_t*>(row)[index];
  return type == WeightType::kF16 ? half_to_float(bits) : bfloat_to_float(bits);
}

CodedGroup row_group(const RowMatrix& matrix, size_t row, size_t group) {
  const Coding coding = coding_of(matrix.type);
  const std::byte* start = matrix.row(row);
  const size_t first_in_tile = group / kTileGroups * kTileGroups;
  const size_t word_stride = 4 * std::min(kTileGroups, matrix.columns / kGroup - first_in_tile);
  const std::byte* low =
      start + code_bytes(matrix.type, first_in_tile * kGroup) + group % kTileGroups * 4;
  const std::byte* block = start + group / coding.block_groups() * sizeof(uint16_t);
  CodedGroup result{
      .scales = scales_at(coding, block + matrix.factor_offset(0), block + matrix.factor_offset(1),
                          start + matrix.sub_scale_offset() + group * coding.sub_scale_bytes())};
  if (coding.has_grid()) return grid_at(coding, low, word_stride, result.scales);
  for (size_t i = 0; i < kGroup; ++i) {
    result.codes[i] = code_at(coding, low, low + coding.low_bits() * word_stride, word_stride, i);
  }
  return result;
}

void decode_row(const RowMatrix& matrix, size_t row, std::span<float> values) {
  if (is_float(matrix.type)) {
    return decode_weights(matrix.type, {matrix.row(row), matrix.stride()}, values);
  }
  for (size_t group = 0; group < matrix.columns / kGroup; ++group) {
    row_group(matrix, row, group).decode(coding_of(matrix.type), &values[group * kGroup]);
  }
}

CodedGroup down_group(const DownMatrix& matrix, size_t group, size_t column) {
  const Coding coding = coding_of(matrix.type);
  const std::byte* factor = matrix.factors(matrix.block(group)) + column * sizeof(uint16_t);
  const std::byte* vectors = matrix.sub_scales(group);
  CodedGroup result{
      .scales = scales_at(coding, factor, factor + matrix.width * sizeof(uint16_t),
                          vectors + matrix.grid_bytes() + column * coding.sub_scale_bytes())};
  if (coding.has_grid())
    return grid_at(coding, vectors + 4 * column, 4 * matrix.width, result.scales);
  size_t neuron = matrix.group_starts[group];
  for (uint32_t members = matrix.members(group); members != 0; members &= members - 1)
    result.codes[std::countr_zero(members)] = down_code(matrix, neuron++, column);
  return result;
}

float down_float(const DownMatrix& matrix, size_t neuron, size_t column) {
  const std::byte* row = matrix.row(neuron);
  if (is_float(matrix.type)) return float_at(matrix.type, row, column);
  return float_at(WeightType::kF16, row + matrix.rest_offset(), column / kGroup) *
         static_cast<float>(coding_of(matrix.type).value(down_code(matrix, neuron, column)));
}

float down_weight(const DownMatrix& matrix, size_t group, size_t neuron, size_t column) {
  if (matrix.takes_floats()) return down_float(matrix, neuron, column);
  std::array<float, kGroup> weights;
  down_group(matrix, group, column).decode(coding_of(matrix.type), weights.data());
  return weights[matrix.place(group, neuron)];
}

}  // namespace hearth
