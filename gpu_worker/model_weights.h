#pragma once

#include <vector>

#include "common/kernels/weight_loader.h"
#include "gpu_worker/device.h"

// The GPU worker's share of a model.
namespace hearth {

// What the gateway's plan says of a layer.
struct LayerOrder {
  std::vector<uint32_t> neurons;  // All of them: the hot ones, and then each CPU worker's.
  size_t hot_neurons = 0;
  Thresholding thresholding;  // In that order.
  Predictor predictor;
};

// The rest are views of memory that a device owns.

struct NormWeights {
  const float* gain;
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
  NormWeights ffn_norm;
  LinearWeights reduce, expand;  // The predictor, whose scores are in LayerOrder's order.
  // Its vectors go on past its end in that order, for the neurons that are borrowed.
  NeuronSet hot;
  const float* down_bias;
  uint16_t* kv_cache;

  size_t attention_bytes() const {
    return query.matrix.bytes() + key.matrix.bytes() + value.matrix.bytes() +
           attention_output.matrix.bytes();
  }
};

LayerWeights load_layer(const LayerSpec& layer, const LayerOrder& order, size_t kv_pages,
                        WeightLoader& loader, Device& device);

NormWeights load_norm(const NormSpec& norm, Device& device);

}  // namespace hearth
