#pragma once

#include <filesystem>

#include "planner/fit/activity.h"
#include "planner/fit/candidate.h"

namespace hearth {

// Of a layer's active neurons, on held-out tokens, that any candidate finds.
inline constexpr double kMinRecall = 0.95;

// Of the model's parameters, for all predictors together.
inline constexpr double kPredictorShare = 0.1;

struct PredictorJob {
  const LayerBench& bench;
  const Table& inputs;
  const Activity& activity;  // Of those.
  const Table& held_out;
  size_t max_rank;
  std::filesystem::path file;  // Where the predictor's weights will lie.
};

// For a ReLU layer. Finds the rank at which the predictor and the rows that it asks for cost least,
// and adds it to `fit` with its candidates, unless none of them beats reading every lead.
void fit_predictor(const PredictorJob& job, LayerFit& fit);

}  // namespace hearth
