#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "common/base/arithmetic.h"
#include "common/base/thread_pool.h"
#include "common/kernels/layout.h"

namespace hearth {

struct Kernels;

// What takes a group whose largest size is `largest` to codes in [-127, 127].
constexpr float code_factor(float largest) { return largest > 1e-30F ? 127 / largest : 0; }

// Floats near 1.5 * 2^23 are whole numbers, so the sum's low byte is the rounded value.
inline int8_t nearest_code(float value) {
  return static_cast<int8_t>(std::bit_cast<int32_t>(value + 0x1.8p23F));
}

// Some tokens' inputs to a RowMatrix, as floats and as tiles. A view.
struct Inputs {
  const float* values = nullptr;     // [tokens][columns]; null if no matrix needs them
  const InputTile* tiles = nullptr;  // [tokens][tile_count()]; null if no matrix needs them
  size_t tokens = 0;
  size_t columns = 0;

  size_t tile_count() const { return ceil_div(columns, kTile); }
  Inputs slice(size_t first, size_t count) const {
    return {values == nullptr ? nullptr : values + first * columns,
            tiles == nullptr ? nullptr : tiles + first * tile_count(), count, columns};
  }
};

// Owns the tiles of the latest inputs. Allocates only when a batch is larger than any before.
class InputQuantizer {
 public:
  explicit InputQuantizer(const Kernels& kernels) : kernels_(kernels) {}

  // The result borrows `values`, and lasts until the next call.
  Inputs prepare(std::span<const float> values, size_t columns, bool with_tiles, ThreadPool& pool);

 private:
  const Kernels& kernels_;
  std::vector<InputTile> tiles_;
};

// One token's activations for a group of a DownMatrix of codes, ready for broadcasts.
// They lie at the places of DownMatrix::members().
struct GroupInput {
  // Each quad as QuadInput. The code in place i is byte i % 4 of word i / 2.
  uint32_t words[kGroup / 2];
  float scale;
  int32_t totals[2];  // Of each half's codes.
};

// Whether the sums of a group of `down` fit in 16 bits, so that kernels may take its neurons in
// pairs.
constexpr bool sums_pairs(WeightType type) {
  return coding_of(type).bits == 4 && !coding_of(type).has_table();
}

// Four codes: as two pairs that are each written twice, or else all four in both words.
using QuadInput = std::array<uint32_t, 2>;

constexpr QuadInput pack_quad(bool as_pairs, std::array<int8_t, kQuad> codes) {
  const auto word = std::bit_cast<uint32_t>(codes);
  if (!as_pairs) return {word, word};
  return {(word & 0xFFFFU) * 0x10001U, (word >> 16) * 0x10001U};
}

}  // namespace hearth
