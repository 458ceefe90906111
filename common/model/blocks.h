#pragma once

#include <cstddef>
#include <cstring>
#include <span>

#include "common/model/weight_type.h"

// Rows of weights in a file's own format, to and from floats.
namespace hearth {

// Two bytes at any address.
inline uint16_t load_bits(const void* source) {
  uint16_t bits = 0;
  std::memcpy(&bits, source, sizeof(bits));
  return bits;
}

inline void store_bits(uint16_t bits, void* target) { std::memcpy(target, &bits, sizeof(bits)); }

// `blocks` holds values.size() weights, in whole blocks.
void decode_weights(WeightType type, std::span<const std::byte> blocks, std::span<float> values);

// Whether every float, or every factor of a block of codes, is finite.
bool all_finite(WeightType type, std::span<const std::byte> blocks);

// For each run of 32 weights in `blocks`, the sum of their squares.
void block_squares(WeightType type, std::span<const std::byte> blocks, std::span<float> squares);

// Into floats, Q8_0 or Q4_0; any other type is bad input. Rounds as llama.cpp's quantizer does, so
// that `--quant` equals the converted file.
void encode_weights(WeightType type, std::span<const float> values, std::span<std::byte> blocks);

}  // namespace hearth
