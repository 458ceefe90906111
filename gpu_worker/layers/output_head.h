#pragma once

#include <span>
#include <vector>

#include "common/kernels/kernels.h"
#include "gpu_worker/layers/step_context.h"
#include "gpu_worker/layers/weights.h"

namespace hearth {

// Turns the last layer's output into logits. Borrows the model, and holds views of a device's
// memory. Immutable.
class OutputHead {
 public:
  // `embedding` is the model's, if it lies on the same device, for a head that is tied to it.
  OutputHead(const Model& model, const RowMatrix* embedding, const WeightSource& source);

  // Queues kHead, which ends by downloading Workspace::logits.
  void queue(const StepContext& step) const;

  // Applies the divisor, the bias and the cap to those logits, on the host. Few models have any, so
  // no device has an operation for them.
  void finish(std::span<float> logits) const;

  size_t weight_bytes() const { return project_out_.bytes() + matrix_.bytes(); }

 private:
  const Model& model_;
  const Kernels& kernels_;
  NormWeights norm_;
  RowMatrix project_out_, matrix_;
  std::vector<float> bias_;
};

}  // namespace hearth
