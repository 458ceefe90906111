#pragma once

#include <vector>

#include "common/kernels/weight_loader.h"
#include "gpu_worker/table_memory.h"

// The GPU worker's share of a model.
namespace hearth {

// What the gateway's plan says of a layer.
struct LayerOrder {
  std::vector<uint32_t> neurons;  // All of them: the hot ones, and then each CPU worker's.
  size_t hot_neurons = 0;
  LayerProfile profile;  // Its thresholding is in that order.

  LayerPlan plan() const;
};

// The rest are views of memory that a device owns.

struct NormWeights {
  const float* gain;  // Null if the model has no such norm.
  const float* bias;
};

struct LinearWeights {
  RowMatrix matrix;
  const float* bias;

  MultiplyOp::Product into(float* out) const { return {matrix, out, bias}; }
};

struct LayerWeights {
  NormWeights attention_norm;
  LinearWeights query, key, value, attention_output;
  NormWeights query_norm, key_norm, attention_output_norm, ffn_norm, ffn_output_norm;
  LinearWeights reduce, expand;  // The predictor, whose scores are in LayerOrder's order.
  bool rectified;                // As in Predictor.
  // Its vectors go on past its end in that order, for the neurons that are borrowed.
  NeuronSet hot;
  const float* down_bias;
  std::byte* kv_cache;
  KvType kv_type;

  size_t attention_bytes() const {
    return query.matrix.bytes() + key.matrix.bytes() + value.matrix.bytes() +
           attention_output.matrix.bytes();
  }
};

LayerWeights load_layer(const LayerSpec& layer, const LayerOrder& order, const StepLimits& limits,
                        WeightLoader& loader, Device& device);

NormWeights load_norm(const NormSpec& norm, WeightMemory& memory);

}  // namespace hearth
