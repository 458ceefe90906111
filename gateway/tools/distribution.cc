#include "gateway/tools/distribution.h"

#include <algorithm>
#include <cmath>

#include "common/base/error.h"

namespace hearth {
namespace {

constexpr float kStepsPerNat = 1024;

float largest_logit(std::span<const float> logits) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    fail(ErrorCode::kInternal,
         "the model gave logits that are not finite; its file may be damaged");
  }
  return std::ranges::max(logits);
}

}  // namespace

double log_total(std::span<const float> logits) {
  const float largest = largest_logit(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  return largest + std::log(total);
}

double kl_divergence(std::span<const float> expected, std::span<const float> actual) {
  const float largest = largest_logit(expected);
  double total = 0;
  double apart = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const float weight = std::exp(expected[i] - largest);
    total += weight;
    apart += weight * (static_cast<double>(expected[i]) - actual[i]);
  }
  return std::max(0.0, apart / total + (log_total(actual) - (largest + std::log(total))));
}

PackedLogits::PackedLogits(std::span<const float> logits) : depths_(logits.size()) {
  const float largest = largest_logit(logits);
  std::ranges::transform(logits, depths_.begin(), [&](float logit) {
    return static_cast<uint16_t>(
        std::lrint(std::min<float>((largest - logit) * kStepsPerNat, UINT16_MAX)));
  });
}

std::vector<float> PackedLogits::unpacked() const {
  std::vector<float> logits(depths_.size());
  std::ranges::transform(depths_, logits.begin(),
                         [](uint16_t depth) { return -static_cast<float>(depth) / kStepsPerNat; });
  return logits;
}

}  // namespace hearth
