#pragma once

#include "gpu_worker/layers/step_context.h"
#include "gpu_worker/layers/weights.h"

namespace hearth {

// Makes an MTP head's input from embeddings and hidden states; see MtpSpec. Borrows the model and
// `host`, and holds views of the devices' memory. Immutable.
class MtpJoin {
 public:
  MtpJoin(const Model& model, Device& host, const WeightSource& source);

  // Norms both on the host, where they arrive, into Workspace::joined's staging memory.
  void stage(const StepInputs& inputs, std::span<const float> hidden, const Workspace& space) const;
  // Queues kJoin.
  void queue(const StepContext& step) const;

 private:
  const Model& model_;
  Device& host_;
  NormWeights embedding_norm_, hidden_norm_;
  RowMatrix matrix_;
};

}  // namespace hearth
