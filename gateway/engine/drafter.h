#pragma once

#include "common/base/function_ref.h"
#include "gateway/engine/step.h"

namespace hearth {

// A guess at one sequence's next tokens, which a decode step checks. There is one for each slice of
// a step, and its span is borrowed.
struct Draft {
  std::span<const int32_t> text;  // The prompt and the answer, as they were before the step.
  size_t prompt_length = 0;
  bool starts = false;  // The slice is the sequence's first in its slot.
  size_t room = 0;      // The most tokens that it may have. The slice has pages for them.
  std::vector<int32_t> tokens;
  size_t accepted = 0;  // After the step: the first tokens, which were right.
};

// Makes drafts. Whatever it proposes, answers stay the same. Not thread-safe.
class Drafter {
 public:
  // Runs a kDraft step.
  using Run = FunctionRef<StepResult(const Step&)>;

  virtual ~Drafter() = default;

  // Before a decode step, whose slices have one token each. The drafts together may have up to
  // `spare_rows` tokens. If it replays a slice's tokens itself, it takes them off the slice.
  virtual void propose(Step& step, std::span<Draft> drafts, size_t spare_rows, Run run) = 0;

  // After every step. `hidden` is its result's, and `seconds` what the workers took, if that is
  // typical.
  virtual void follow(const Step& step, std::span<const Draft> drafts,
                      std::span<const float> hidden, std::optional<double> seconds, Run run) = 0;
};

}  // namespace hearth
