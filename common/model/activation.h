#pragma once

#include <cstdint>

namespace hearth {

// The numbers are the worker protocol's.
enum class Activation : uint32_t {
  kSilu = 1,
  kRelu = 2,
  kGeluTanh = 3,  // GELU's approximation by tanh, as in GPT-2.
};

// (1 + tanh(y)) / 2 is sigmoid(2y), so these are 2 sqrt(2 / π), and 0.044715 times that.
inline constexpr float kGeluLinear = 1.5957691216F;
inline constexpr float kGeluCubic = 0.0713548163F;

// The smooth activations are x * sigmoid(this).
constexpr float sigmoid_input(Activation activation, float x) {
  return activation == Activation::kGeluTanh ? x * (kGeluLinear + kGeluCubic * x * x) : x;
}

}  // namespace hearth
