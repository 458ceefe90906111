#include "planner/draft_speed.h"

#include <algorithm>
#include <cmath>

#include "planner/expert_split.h"

namespace hearth {

DraftForecast forecast_drafts(const Prediction& step, double round_seconds, double acceptance,
                              size_t max_tokens) {
  // What each further token adds to the time of weights that it shares, and of picked experts.
  constexpr double kSharedRise = 0.13;
  constexpr double kRoutedRise = 0.8;
  const double each = round_seconds + kSharedRise * (step.seconds - step.routed_seconds) +
                      kRoutedRise * step.routed_seconds;
  DraftForecast best{.tokens_per_second = 1 / step.seconds};
  double expected = 1;
  for (size_t tokens = 1; tokens <= max_tokens; ++tokens) {
    expected += std::pow(acceptance, tokens);
    const double speed = expected / (step.seconds + static_cast<double>(tokens) * each);
    if (speed > best.tokens_per_second) best = {tokens, expected, speed};
  }
  return best;
}

double second_model_seconds(const Model& model, const StepLimits& limits, bool on_gpu,
                            bool head_on_gpu, const Speeds& speeds) {
  const auto placed = [&](DeviceSplit split) {
    split.first_gpu_layer = on_gpu ? 0 : model.layers.size();
    split.head_on_gpu = head_on_gpu;
    return split;
  };
  const double join =
      model.mtp ? model.mtp->join.loaded_bytes() / (on_gpu ? speeds.gpu : speeds.cpu) : 0;
  if (model.has_experts()) {
    const ExpertPlanner planner(model, limits);
    return join + planner.predict(placed(planner.without_gpu(1)), speeds, 1.0).seconds;
  }
  const SplitPlanner planner(model, nullptr, Quality::kExact, limits);
  return join + planner.predict(placed(planner.without_gpu(1)), speeds).seconds;
}

// A line through the figures in docs/performance.md, and below them one to zero.
double hot_acceptance(double hot_fraction) {
  return std::clamp(0.5 + 0.36 * hot_fraction, 0.0, 1.4 * hot_fraction);
}

}  // namespace hearth
