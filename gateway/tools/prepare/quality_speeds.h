#pragma once

#include <array>

#include "gateway/plan/plan.h"
#include "gateway/tools/replay.h"

namespace hearth {

struct QualitySpeed {
  double tokens_per_second = 0;
  double speedup = 0;  // Over `exact`.
};

using QualitySpeeds = std::array<QualitySpeed, kQualities.size()>;

// Decodes the passage at each quality of the plan's profile, a few tokens at a time and in turn, so
// that all meet the same noise. The figures are medians of those rounds.
QualitySpeeds time_qualities(StepRunner& runner, const Plan& plan, const Passage& passage);

}  // namespace hearth
