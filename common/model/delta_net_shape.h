#pragma once

#include <cmath>
#include <cstdint>

namespace hearth {

// The sizes of a gated delta net: a mixer that keeps a matrix for each value head, in place of a KV
// cache. A plain value, whose functions CUDA kernels may call.
struct DeltaNetShape {
  static constexpr uint32_t kMaxHeadWidth = 128;
  static constexpr uint32_t kMaxTaps = 8;
  static constexpr float kLengthEpsilon = 1e-6F;  // Added to a query's or a key's squared length.

  uint32_t key_heads = 0;
  uint32_t value_heads = 0;  // A multiple of those.
  uint32_t key_width = 0;    // Both widths are multiples of 32.
  uint32_t value_width = 0;
  uint32_t taps = 0;  // Tokens that the convolution sees.
  // Value heads take the key heads in turn. Otherwise neighbours share one.
  bool heads_cycle = false;

  constexpr uint32_t keys() const { return key_heads * key_width; }
  constexpr uint32_t values() const { return value_heads * value_width; }
  // Of the convolution: the queries, then the keys, then the values.
  constexpr uint32_t channels() const { return 2 * keys() + values(); }
  constexpr uint32_t key_head_of(uint32_t value_head) const {
    return heads_cycle ? value_head % key_heads : value_head / (value_heads / key_heads);
  }

  // What a token brings: the channels, each value head's beta, and then each one's alpha.
  constexpr uint32_t inputs() const { return channels() + 2 * value_heads; }
  constexpr uint32_t input_stride() const { return (inputs() + 3) / 4 * 4; }
  constexpr uint32_t beta_input(uint32_t head) const { return channels() + head; }
  constexpr uint32_t alpha_input(uint32_t head) const { return channels() + value_heads + head; }

  // A sequence's state is each head's matrix, in an order that is the device's, and then the
  // convolution's inputs for the last taps - 1 tokens.
  constexpr uint32_t matrix_floats() const { return key_width * values(); }
  constexpr uint32_t state_floats() const { return matrix_floats() + (taps - 1) * channels(); }

  // What a matrix keeps of itself from one token to the next. `rate` is negative.
  static constexpr float decay(float rate, float step) {
    return expf(rate * (step > 20 ? step : log1pf(expf(step))));
  }
};

}  // namespace hearth
