#pragma once

#include <algorithm>
#include <cstring>

#include "common/kernels/inputs.h"

// How inputs become codes. Each set of kernels compiles these for its own vectors, and all get the
// same bits. They are written in integers where they can be, to vectorize without fast-math.
namespace hearth::rounding {

struct Group {
  std::array<int8_t, kGroup> codes;
  std::array<int32_t, 2> half_sums;
  float scale;
};

inline Group round_group(const float* values) {
  int32_t largest_bits = 0;
#pragma GCC unroll 1  // Or the loop is gone before the vectorizer sees it.
  for (size_t i = 0; i < kGroup; ++i) {
    largest_bits = std::max(largest_bits, std::bit_cast<int32_t>(values[i]) & 0x7FFFFFFF);
  }
  const auto largest = std::bit_cast<float>(largest_bits);
  const float factor = code_factor(largest);
  Group group{.scale = largest / 127};
#pragma GCC unroll 1
  for (size_t i = 0; i < kGroup; ++i) group.codes[i] = nearest_code(values[i] * factor);
  // Eight codes at a time, lifted to be positive, in four 16-bit sums.
  std::array<uint64_t, 4> words;
  std::memcpy(words.data(), group.codes.data(), kGroup);
  for (size_t half = 0; half < 2; ++half) {
    constexpr uint64_t kOnes = 0x0001000100010001;
    uint64_t sums = 0;
    for (size_t i = 2 * half; i < 2 * half + 2; ++i) {
      const uint64_t lifted = words[i] ^ 0x8080 * kOnes;
      sums += (lifted & 0xFF * kOnes) + (lifted >> 8 & 0xFF * kOnes);
    }
    group.half_sums[half] = static_cast<int32_t>(sums * kOnes >> 48) - 128 * int{kGroup / 2};
  }
  return group;
}

inline void make_tiles(std::span<const float> values, InputTile* tiles) {
  if (values.size() % kTile != 0) tiles[values.size() / kTile] = {};
  for (size_t index = 0; index < values.size() / kGroup; ++index) {
    const auto [codes, sums, scale] = round_group(values.data() + index * kGroup);
    InputTile& tile = tiles[index / kTileGroups];
    const size_t lane = index % kTileGroups;
    tile.scales[lane] = scale;
    tile.offsets[lane] = kMiddleNibble * (sums[0] + sums[1]);
    for (size_t half = 0; half < 2; ++half)
      tile.totals[half][lane] = scale * static_cast<float>(sums[half]);
    for (size_t quad = 0; quad < kGroupQuads; ++quad) {
      std::memcpy(tile.codes[quad][lane], &codes[kQuad * quad], kQuad);
    }
  }
}

template <bool kTakesPairs>
GroupInput make_group_input(const DownMatrix& matrix, size_t group,
                            std::span<const float> activations) {
  const Coding coding = coding_of(matrix.type);
  std::array<float, kGroup> placed;
  if (activations.size() < kGroup) {
    uint32_t members = matrix.members(group);
    placed = {};
    for (const float activation : activations) {
      placed[std::countr_zero(members)] = activation;
      members &= members - 1;
    }
    activations = placed;
  }
  const auto [codes, sums, scale] = round_group(activations.data());
  const bool halved = coding.halves() == 2;
  GroupInput input{.scale = scale,
                   .totals = {halved ? sums[0] : sums[0] + sums[1], halved ? sums[1] : 0}};
  const bool as_pairs = kTakesPairs && sums_pairs(matrix.type);
  for (size_t i = 0; i < kGroup; i += kQuad) {
    std::array<int8_t, kQuad> quad;
    std::memcpy(quad.data(), &codes[i], kQuad);
    std::ranges::copy(pack_quad(as_pairs, quad), input.words + i / 2);
  }
  return input;
}

inline float quantize_group(std::span<const float> values, std::span<int8_t, kGroup> codes) {
  std::array<float, kGroup> padded{};
  std::ranges::copy(values, padded.begin());
  const Group group = round_group(padded.data());
  std::ranges::copy(group.codes, codes.begin());
  return group.scale;
}

}  // namespace hearth::rounding
