#pragma once

#include <cmath>
#include <cstdint>

namespace hearth {

// How a router's logits become a token's picks: the experts that it runs, each with a weight. Picks
// have the highest scores, counting any selection bias, and their weights are the scores alone. A
// plain value, whose functions CUDA kernels may call.
struct Routing {
  enum class Scoring : uint32_t { kSoftmax, kSigmoid };

  static constexpr uint32_t kMaxExperts = 1024;
  static constexpr uint32_t kMaxPicks = 32;

  uint32_t experts = 0;
  uint32_t picks = 0;
  Scoring scoring = Scoring::kSoftmax;
  bool normalized = true;  // A token's weights add up to `scale`.
  float scale = 1;

  static constexpr float sigmoid(float logit) { return 1 / (1 + expf(-logit)); }

  // `largest` is the token's largest logit, and `total` the sum of exp(logit - largest).
  constexpr float score(float logit, float largest, float total) const {
    return scoring == Scoring::kSoftmax ? expf(logit - largest) / total : sigmoid(logit);
  }

  // `total` is that of the picks' scores.
  constexpr float weight(float own_score, float total) const {
    return scale * (normalized ? own_score / (total + 1e-20F) : own_score);
  }

  // From a float's bits to an integer that sorts as the float does. NaN gets a place too, so every
  // token has its picks. Among equals, the lower expert wins.
  static constexpr int32_t rank(int32_t bits) { return bits >= 0 ? bits : bits ^ INT32_MAX; }
};

}  // namespace hearth
