#pragma once

#include "planner/device_split.h"

// What drafts are predicted to gain, for one sequence.
namespace hearth {

struct DraftForecast {
  size_t tokens = 0;  // Of the best draft; 0 if none pays.
  double tokens_per_step = 1;
  double tokens_per_second = 0;
};

// `acceptance` is the chance that a drafted token is right, if those before it are.
// `round_seconds` is the time to draft one.
DraftForecast forecast_drafts(const Prediction& step, double round_seconds, double acceptance,
                              size_t max_tokens);

// The time for a second model to draft a token.
double second_model_seconds(const Model& model, const StepLimits& limits, bool on_gpu,
                            bool head_on_gpu, const Speeds& speeds);

// To be expected of drafts from this share of a dense model's neurons, by magnitude.
double hot_acceptance(double hot_fraction);

}  // namespace hearth
