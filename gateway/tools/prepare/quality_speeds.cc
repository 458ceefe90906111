#include "gateway/tools/prepare/quality_speeds.h"

#include <algorithm>
#include <vector>

#include "common/base/clock.h"

namespace hearth {
namespace {

constexpr size_t kRoundTokens = 8;
constexpr size_t kMinRounds = 3;
constexpr double kAmpleSeconds = 10;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

QualitySpeeds time_qualities(StepRunner& runner, const Plan& plan, const Passage& passage) {
  const auto time = [&](size_t quality, size_t first, size_t count) {
    const Replay replay{.runner = runner,
                        .choices = plan.options.model.profile->modes[quality].choices,
                        .slot = static_cast<uint32_t>(quality)};
    const Stopwatch watch;
    replay.run(std::span(passage).subspan(first, count), first,
               [](size_t, size_t, const StepResult&) {});
    return watch.seconds() / static_cast<double>(count);
  };
  // These positions run every neuron, and warm the workers up.
  for (size_t quality = 0; quality < kQualities.size(); ++quality)
    time(quality, 0, kDensePositions);
  std::array<std::vector<double>, kQualities.size()> rates;
  const Stopwatch total;
  for (size_t first = kDensePositions, round = 0; first < passage.size();
       first += kRoundTokens, ++round) {
    if (round >= kMinRounds && total.seconds() > kAmpleSeconds) break;
    for (size_t turn = 0; turn < rates.size(); ++turn) {
      const size_t quality = (round + turn) % rates.size();
      rates[quality].push_back(
          1 / time(quality, first, std::min(kRoundTokens, passage.size() - first)));
    }
  }
  QualitySpeeds speeds;
  for (size_t quality = 0; quality < rates.size(); ++quality) {
    std::vector<double> ratios(rates[0].size());
    std::ranges::transform(rates[quality], rates[0], ratios.begin(), std::divides());
    speeds[quality] = {median(rates[quality]), median(ratios)};
  }
  return speeds;
}

}  // namespace hearth
