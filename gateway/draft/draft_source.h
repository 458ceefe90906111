#pragma once

#include <memory>

#include "gateway/engine/drafter.h"

namespace hearth {

// A model that drafts one token of each sequence in a round. Not thread-safe.
class DraftSource {
 public:
  virtual ~DraftSource() = default;

  // Gives a row of logits for each of the `wanted` drafts, for the token after those that it has,
  // which all came from earlier rounds before the same step. The rows last until the next call.
  virtual std::span<const float> run_round(Step& step, std::span<const Draft> drafts,
                                           std::span<const size_t> wanted, Drafter::Run run) = 0;

  // As for Drafter::follow().
  virtual void follow(const Step& step, std::span<const Draft> drafts,
                      std::span<const float> hidden, Drafter::Run run) = 0;
};

// The model itself, with its hot weights alone.
std::unique_ptr<DraftSource> make_hot_source();

// A second model in the GPU worker, which uses the sequences' own page and slot numbers.
struct SecondModel {
  size_t vocabulary = 0;
  size_t step_tokens = 0;
  size_t hidden_width = 0;  // For an MTP head, which reads the model's hidden states; else 0.
};
std::unique_ptr<DraftSource> make_model_source(const SecondModel& model, size_t slots);

}  // namespace hearth
