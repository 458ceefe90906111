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
  // `loaded` is its matrix, if that lies on the device already. With `gives_hidden`, it also leaves
  // each token's normed residual in that buffer's staging memory.
  OutputHead(const Model& model, const RowMatrix* loaded, bool gives_hidden,
             const WeightSource& source);

  const RowMatrix& matrix() const { return matrix_; }

  // Queues kHead, which downloads Workspace::logits.
  void queue(const StepContext& step) const;

  // Applies the divisor, the bias and the cap to those logits, on the host. Few models have any, so
  // no device has an operation for them.
  void finish(std::span<float> logits) const;

  size_t weight_bytes() const { return project_out_.bytes() + matrix_.bytes(); }

 private:
  void queue_logits(const StepContext& step) const;

  const Model& model_;
  const Kernels& kernels_;
  bool gives_hidden_;
  NormWeights norm_;
  RowMatrix project_out_, matrix_;
  std::vector<float> bias_;
};

}  // namespace hearth
