#include "gateway/tools/prepare/work_sizes.h"

#include <algorithm>

#include "common/base/arithmetic.h"
#include "planner/fit/activity.h"
#include "planner/fit/budget.h"
#include "planner/fit/low_rank.h"
#include "planner/fit/predictors.h"

namespace hearth {
namespace {

constexpr size_t kMinDefaultTokens = 768;

// A threshold is one number a layer, and a predictor needs a covariance.
constexpr size_t kAmpleForThresholds = 6144;
constexpr size_t kAmpleForPredictors = 32768;

// Twice an even share, so that a layer that needs more can have what others leave.
size_t ample_rank(const Model& model) {
  const FfnSpec& ffn = largest_ffn(model);
  const double even =
      kPredictorShare * model.parameters() / model.layers.size() / (ffn.width() + ffn.neurons());
  return std::clamp<size_t>(static_cast<size_t>(2 * even), kGroup, 2048);
}

WorkSizes sizes_for(const Model& model, size_t tokens) {
  constexpr size_t kLogitBytes = size_t{512} << 20;  // The exact ones are kept in RAM.
  const bool predicts = is_relu_model(model);
  WorkSizes sizes{.tokens = tokens, .max_rank = predicts ? ample_rank(model) : 0};
  sizes.held_out = std::min(
      {predicts ? tokens / 3 : tokens * 2 / 3, size_t{4096}, kLogitBytes / 2 / model.vocabulary});
  // Probing takes as long as four passes over the held-out text.
  sizes.probe_tokens = std::clamp<size_t>(4 * sizes.held_out / model.layers.size(), 128, 1024);
  sizes.bands = std::clamp<size_t>(4 * sizes.held_out / sizes.probe_tokens, 1, model.layers.size());
  return sizes;
}

}  // namespace

size_t observed_bytes(const Model& model, size_t tokens) {
  return model.layers.size() * tokens * model.width * sizeof(uint16_t);
}

WorkTimes::WorkTimes(const Model& model, const WorkSizes& sizes, const WorkRates& rates,
                     bool writes_text) {
  // In multiply-adds: a pass over one neuron of one token outside the kernels, and reading a
  // weight.
  constexpr double kVisit = 400;
  constexpr double kReadWeight = 40;
  const FfnSpec& ffn = largest_ffn(model);
  const auto sample = [&](size_t tokens) {
    const double matrices = ffn.gated() ? 2 : 1;
    return ffn.neurons() *
           (matrices * kReadWeight * ffn.width() +
            std::min(tokens, LayerBench::max_tokens(ffn)) * (matrices * ffn.width() + 2 * kVisit));
  };
  const size_t fit_tokens = sizes.tokens - sizes.held_out;
  double fit = sample(fit_tokens);
  if (sizes.max_rank > 0) {
    const size_t rank = std::min(sizes.max_rank, ffn.width() / 2);
    fit += low_rank_work(ffn.neurons(), ffn.width(), fit_tokens, rank) + 5 * sample(sizes.held_out);
  }
  const double layers = model.layers.size();
  writing = writes_text ? 1.2 * sizes.tokens * rates.token_seconds : 0;
  observing = 0.8 * sizes.observed() * rates.token_seconds;
  fitting = layers * fit / rates.products_per_second;
  reference = sizes.held_out * rates.token_seconds;
  probing = sizes.bands * sizes.probe_tokens * rates.token_seconds;
  checking = 2 * kUsualTrials * reference;
  counting = layers * sample(sizes.observed()) / rates.products_per_second;
}

WorkSizes size_work(const Model& model, const WorkRates& rates, const WorkLimits& limits) {
  const auto times = [&](const WorkSizes& sizes) {
    return WorkTimes(model, sizes, rates, !limits.text_tokens);
  };
  const auto within_time = [&](size_t tokens) {
    WorkSizes sizes = sizes_for(model, tokens);
    while (sizes.max_rank > 256 && times(sizes).fitting > limits.seconds / 2)
      sizes.max_rank = sizes.max_rank * 3 / 4;
    return sizes;
  };
  const size_t least = std::max(kMinDefaultTokens, is_relu_model(model) ? 2 * limits.positions : 0);
  const size_t ample = is_relu_model(model) ? kAmpleForPredictors : kAmpleForThresholds;
  WorkSizes sizes =
      within_time(std::min(limits.tokens.value_or(ample), limits.text_tokens.value_or(SIZE_MAX)));
  while (!limits.tokens && sizes.tokens > least &&
         (times(sizes).total() > limits.seconds ||
          observed_bytes(model, sizes.observed()) > limits.disk_bytes)) {
    sizes = within_time(std::max(least, sizes.tokens * 15 / 16));
  }
  return sizes;
}

}  // namespace hearth
