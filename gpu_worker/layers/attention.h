#pragma once

#include "gpu_worker/layers/step_context.h"
#include "gpu_worker/layers/weights.h"

namespace hearth {

// The mixer that attends to a KV cache. Borrows the spec and the model. Immutable.
class Attention {
 public:
  Attention(const AttentionSpec& spec, const Model& model, const WeightSource& source);

  // Queues the work from `in` to `out`, and adds to `out` if that is the residual.
  void mix(const StepContext& step, const LayerState& state, const float* in, float* out) const;

  // What one step reads.
  size_t weight_bytes() const;
  size_t state_bytes(const StepInputs& inputs, const LayerState& state) const;

 private:
  void project(const StepContext& step, const float* in) const;
  void normalize_heads(const StepContext& step, const NormWeights& norm, const float* in,
                       float* out, size_t heads) const;

  const AttentionSpec& spec_;
  const Model& model_;
  LinearWeights query_, key_, value_, gate_, output_;
  NormWeights query_norm_, key_norm_, value_norm_;
  const float* sinks_;
};

}  // namespace hearth
