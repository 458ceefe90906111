#pragma once

#include <optional>

#include "gateway/tools/prepare/passages.h"
#include "gateway/tools/prepare/work_folder.h"
#include "gateway/tools/work_progress.h"

namespace hearth {

// The calibration text, and what each layer's FFN was given for it. The first passages are held
// out from fitting. Borrows its arguments. Not thread-safe.
class Calibration {
 public:
  // With no `given` text, the model writes its own.
  Calibration(const Model& model, const TextModel& text, const TokenizedText* given,
              size_t sequence_length, WorkFolder& folder)
      : model_(model),
        text_(text),
        given_(given),
        sequence_length_(sequence_length),
        folder_(folder) {}

  // Sizes the whole job, gets the text, and runs it through the model, as far as the folder does
  // not have all that already. Returns the job's progress.
  WorkProgress& gather(LoadOptions load, double seconds, std::optional<size_t> tokens);

  // These are for afterwards.
  WorkTimes times() const;
  std::span<const Passage> held_out() const;
  size_t fitted_positions() const;
  Table fit_inputs(size_t layer) const;
  Table all_inputs(size_t layer) const;
  Table held_out_inputs(size_t layer) const;  // Only for a model that gets predictors.

 private:
  void size(StepRunner& runner, const Plan& plan, double seconds, std::optional<size_t> tokens);
  void divide_text();
  void observe(StepRunner& runner, const Plan& plan);
  size_t first_observed() const;
  Table inputs(size_t layer, size_t first_passage, size_t end_passage) const;

  const Model& model_;
  const TextModel& text_;
  const TokenizedText* given_;
  size_t sequence_length_;
  WorkFolder& folder_;
  std::optional<WorkProgress> progress_;
};

}  // namespace hearth
