#pragma once

#include <span>
#include <vector>

#include "common/base/function_ref.h"
#include "gateway/engine/step.h"

namespace hearth {

using Passage = std::vector<int32_t>;

// Feeds known tokens to the workers as one sequence, in which every token selects as in decoding.
// Recurrent state cannot go back, so a run must start at position 0 or where the last one ended.
struct Replay {
  enum class Wants { kLogits, kInputs };
  using Take = FunctionRef<void(size_t first, size_t count, const StepResult& result)>;

  // Calls `take` after each step, with the part of `tokens` that it held.
  void run(std::span<const int32_t> tokens, size_t first_position, Take take) const;

  StepRunner& runner;
  std::span<const LayerChoice> choices;
  size_t step_tokens = 1;
  Wants wants = Wants::kLogits;
  size_t first_page = 0;  // The sequence's KV pages follow from there.
  uint32_t slot = 0;
};

}  // namespace hearth
