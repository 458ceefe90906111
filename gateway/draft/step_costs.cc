#include "gateway/draft/step_costs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace hearth {

void StepCosts::Samples::add(double value) {
  constexpr size_t kKept = 7;
  if (values_.size() == kKept) drop_oldest();
  values_.push_back(value);
  std::array<double, kKept> sorted{};
  std::ranges::partial_sort_copy(values_, sorted);
  typical_ = sorted[(values_.size() - 1) / 2];
}

void StepCosts::Samples::drop_oldest() {
  if (!values_.empty()) values_.erase(values_.begin());
}

void StepCosts::record_step(size_t tokens, double seconds) {
  constexpr uint64_t kStepsToForget = 128;
  if (++recorded_ % kStepsToForget == 0) {
    std::ranges::for_each(steps_, &Samples::drop_oldest);
    rounds_.drop_oldest();
  }
  seconds = std::max(seconds, 1e-9);
  if (pace_ == 0) pace_ = seconds;
  Samples& samples = steps_[tokens];
  const double cost = seconds / pace_;
  const bool repeats = std::exchange(last_tokens_, tokens) == tokens;
  const bool known = samples.known();
  if (known)
    pace_ *= std::pow(std::clamp(cost / samples.typical(), 0.5, 2.0), repeats ? 0.5 : 0.25);
  // Two steps of one size say nothing of how it compares with others.
  if (!repeats || !known) samples.add(cost);
}

double StepCosts::step(size_t tokens, size_t base) const {
  size_t below = tokens;
  while (!knows(below)) --below;
  const double least = steps_[base].typical();
  const double low = std::max(least, steps_[below].typical());
  if (below == tokens) return low;
  size_t above = tokens;
  while (above < steps_.size() && !knows(above)) ++above;
  const auto rise = [](double from, double to, size_t count) {
    return std::max(to - from, 0.0) / static_cast<double>(std::max<size_t>(count, 1));
  };
  constexpr double kLeastRise = 0.04;
  const double each = above < steps_.size()
                          ? rise(low, steps_[above].typical(), above - below)
                          : std::max(kLeastRise * least, rise(least, low, below - base));
  return low + each * static_cast<double>(tokens - below);
}

}  // namespace hearth
