#pragma once

#include <span>

#include "gateway/engine/engine_stats.h"
#include "gateway/plan/plan.h"
#include "gateway/tools/replay.h"

namespace hearth {

// A share is NaN if a worker does not report its part.
struct EvalResult {
  size_t tokens = 0;
  double perplexity = 0;
  double exact_perplexity = 0;
  double mean_kl = 0;
  double top1_agreement = 0;
  double ffn_bytes_share = 0;  // Of all of the FFN's weights, with predictors counted as read.
  double fired_share = 0;      // Of the neurons.
  EngineStats::Phase decode;   // Without its time.
};

// Runs each window under the plan's quality, token by token, and also as `exact`. Every token but a
// window's last predicts the next. The plan must have room for two sequences of that length.
EvalResult evaluate(StepRunner& runner, const Plan& plan, std::span<const Passage> windows,
                    FunctionRef<void(size_t tokens)> advance);

}  // namespace hearth
