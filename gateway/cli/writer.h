#pragma once

#include <string>
#include <vector>

#include "common/base/function_ref.h"
#include "gateway/api/completion.h"
#include "gateway/workers/loaded_model.h"

namespace hearth {

// Has the model answer for `hearth run`, and prints that as it comes or, with `json`, as one line
// at the end. Borrows the models. Not thread-safe.
struct AnswerWriter {
  // Returns the answer's text. It stops early once `is_interrupted`.
  std::string write(const std::vector<TokenId>& prompt, FunctionRef<bool()> is_interrupted) const;

  // Logs the speeds so far.
  void log_stats() const;

  LoadedModel& model;
  const TextModel& text;
  CompletionOptions options;
  bool json;
};

}  // namespace hearth
