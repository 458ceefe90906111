#pragma once

#include <span>

#include "planner/fit/activity.h"
#include "planner/fit/candidate.h"

namespace hearth {

// A layer's magnitudes and Thresholding, with `all` and a ladder of thresholds as its candidates.
LayerFit fit_thresholds(const FfnSpec& ffn, const Activity& activity,
                        std::span<const float> down_norms, ThreadPool& pool);

// Of each column. It is at least a quarter of their mean, so that no neuron is written off because
// the text happened not to need it.
std::vector<float> typical_sizes(const Table& table);

}  // namespace hearth
