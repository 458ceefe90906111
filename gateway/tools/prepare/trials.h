#pragma once

#include <vector>

#include "gateway/plan/plan.h"
#include "gateway/tools/distribution.h"
#include "gateway/tools/prepare/work_folder.h"

namespace hearth {

// The Evaluator that runs the real workers. It notes each result in the folder, and does not
// measure again what it finds there. Borrows its arguments. Not thread-safe.
class Trials final : public Evaluator {
 public:
  Trials(StepRunner& runner, const Plan& plan, std::span<const Passage> held_out,
         WorkFolder& folder, FunctionRef<void(size_t tokens)> advance);

  Divergences measure(std::span<const LayerChoice> choices, Text text) override;

 private:
  // Calls `take` for each of the first tokens of a passage, on any thread.
  void for_each_logits(std::span<const LayerChoice> choices, size_t passage, size_t tokens,
                       FunctionRef<void(size_t position, std::span<const float> logits)> take);
  std::vector<double> divergences(std::span<const LayerChoice> choices, size_t passage,
                                  size_t tokens);

  StepRunner& runner_;
  const Plan& plan_;
  std::span<const Passage> held_out_;
  WorkFolder& folder_;
  FunctionRef<void(size_t tokens)> advance_;
  ThreadPool pool_;
  std::vector<std::vector<PackedLogits>> exact_;  // For each passage, once it is needed.
};

}  // namespace hearth
