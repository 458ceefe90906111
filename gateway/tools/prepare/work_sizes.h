#pragma once

#include <cstddef>
#include <optional>

#include "common/model/model.h"

namespace hearth {

// What was measured of this machine before the work.
struct WorkRates {
  double token_seconds = 0;  // Through the whole model, in a batch.
  double products_per_second = 0;
};

// How much work `hearth prepare` does.
struct WorkSizes {
  size_t tokens = 0;  // Of calibration text in all.
  size_t held_out = 0;
  size_t probe_tokens = 0;  // Of the held-out text, for each sensitivity.
  size_t bands = 0;         // Of layers that get a sensitivity of their own.
  size_t max_rank = 0;      // 0 for a model that gets no predictors.

  // Tokens whose FFN inputs go to disk: only predictors need the held-out ones.
  size_t observed() const { return max_rank > 0 ? tokens : tokens - held_out; }
};

// Predicted seconds.
struct WorkTimes {
  WorkTimes(const Model& model, const WorkSizes& sizes, const WorkRates& rates, bool writes_text);

  double total() const {
    return writing + observing + fitting + reference + probing + checking + counting;
  }

  double writing, observing, fitting, reference, probing, checking, counting;
};

struct WorkLimits {
  double seconds = 0;
  size_t disk_bytes = 0;
  std::optional<size_t> tokens;       // As the user fixed them.
  std::optional<size_t> text_tokens;  // In the user's text. If absent, the model writes it.
  size_t positions = 0;  // Learned ones, which the text for fitting predictors should cover.
};

// The most that is of use within the limits, but never too little to check a budget on.
WorkSizes size_work(const Model& model, const WorkRates& rates, const WorkLimits& limits);

size_t observed_bytes(const Model& model, size_t tokens);

}  // namespace hearth
