#pragma once

#include <cmath>
#include <cstdint>

namespace hearth {

// (1 + tanh(y)) / 2 is sigmoid(2y), so these are 2 sqrt(2 / π), and 0.044715 times that.
inline constexpr float kGeluLinear = 1.5957691216F;
inline constexpr float kGeluCubic = 0.0713548163F;

inline constexpr float kClampedSlope = 1.702F;
inline constexpr float kClampLimit = 7;

inline constexpr float kSqrtHalf = 0.7071067812F;

struct Activation {
  enum Curve : uint32_t {
    kSilu = 1,
    kRelu = 2,
    kGeluTanh = 3,  // GELU's approximation by tanh, as in GPT-2.
    kGelu = 4,
    kClampedSilu = 7,  // gpt-oss's, for experts alone. It changes `up` too.
  };

  // NOLINTNEXTLINE(google-explicit-constructor): most activations are just their curve.
  constexpr Activation(Curve kind = kSilu, float cut = 0, bool twice = false)
      : curve(kind), threshold(cut), on_both(twice) {}

  constexpr bool is_relu() const { return curve == kRelu; }

  // It is constexpr so that CUDA kernels may call it.
  constexpr float of(float x) const {
    if (curve == kRelu) return x < threshold ? 0 : x;
    if (curve == kGelu) return x * erfcf(-kSqrtHalf * x) / 2;
    if (curve == kClampedSilu && x > kClampLimit) x = kClampLimit;
    const float slope = curve == kSilu          ? 1
                        : curve == kClampedSilu ? kClampedSlope
                                                : kGeluLinear + kGeluCubic * x * x;
    return x / (1 + expf(-x * slope));
  }

  // What an expert's activation is multiplied by.
  constexpr float of_up(float x) const {
    if (curve != kClampedSilu) return x;
    return 1 + (x > kClampLimit ? kClampLimit : x < -kClampLimit ? -kClampLimit : x);
  }

  Curve curve;
  float threshold;  // FATReLU: a ReLU gives 0 below this.
  bool on_both;     // dReLU: it applies to `up` as well as to the gate.
};

}  // namespace hearth
