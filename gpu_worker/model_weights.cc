#include "gpu_worker/model_weights.h"

namespace hearth {
namespace {

LinearWeights load_expansion(const LayerOrder& order, WeightLoader& loader, WeightMemory& memory) {
  if (order.profile.predictor.rank() == 0) return {};
  const RowMatrix matrix = loader.load_rows(order.profile.predictor.expand, order.neurons, memory);
  if (!order.profile.predictor.expand_bias.present()) return {matrix};
  const std::vector<float> by_model = read_floats(order.profile.predictor.expand_bias);
  std::vector<float> bias;
  bias.reserve(order.neurons.size());
  for (const uint32_t neuron : order.neurons) bias.push_back(by_model[neuron]);
  return {matrix, memory.place_copy<float>(bias)};
}

NeuronSet load_hot(const FfnSpec& ffn, const LayerOrder& order, WeightLoader& loader,
                   WeightMemory& memory) {
  const FfnSpec matrices{ffn.activation, ffn.gate, ffn.up, ffn.down};
  NeuronSet set =
      load_neurons(matrices, std::span(order.neurons).first(order.hot_neurons), loader, memory);
  set.vectors = load_neuron_vectors(ffn, order.neurons, order.profile.thresholding, memory);
  return set;
}

}  // namespace

LayerPlan LayerOrder::plan() const {
  size_t groups = 0;
  for (size_t i = 0; i < hot_neurons; ++i) {
    if (i == 0 || neurons[i] / kGroup != neurons[i - 1] / kGroup) ++groups;
  }
  return {hot_neurons, groups, &profile};
}

NormWeights load_norm(const NormSpec& norm, WeightMemory& memory) {
  if (!norm.gain.present()) return {};
  std::vector<float> gain = read_floats(norm.gain);
  for (float& value : gain) value += norm.gain_offset;
  return {memory.place_copy<float>(gain), load_vector(norm.bias, memory)};
}

LayerWeights load_layer(const LayerSpec& layer, const LayerOrder& order, const StepLimits& limits,
                        WeightLoader& loader, Device& device) {
  TableMemory memory(device, layer_buffers(layer, order.plan(), limits));
  const AttentionSpec& attention = std::get<AttentionSpec>(layer.mixer);
  const auto linear = [&](const Tensor& matrix, const Tensor& bias) {
    return LinearWeights{loader.load_rows(matrix, memory), load_vector(bias, memory)};
  };
  return {.attention_norm = load_norm(layer.norms.mixer, memory),
          .query = linear(attention.query, attention.query_bias),
          .key = linear(attention.key, attention.key_bias),
          .value = linear(attention.value, attention.value_bias),
          .attention_output = linear(attention.output, attention.output_bias),
          .query_norm = load_norm(attention.query_norm, memory),
          .key_norm = load_norm(attention.key_norm, memory),
          .attention_output_norm = load_norm(layer.norms.mixer_output, memory),
          .ffn_norm = load_norm(layer.norms.ffn, memory),
          .ffn_output_norm = load_norm(layer.norms.ffn_output, memory),
          .reduce = linear(order.profile.predictor.reduce, order.profile.predictor.reduce_bias),
          .expand = load_expansion(order, loader, memory),
          .rectified = order.profile.predictor.rectified,
          .hot = load_hot(std::get<FfnSpec>(layer.feed_forward), order, loader, memory),
          .down_bias = load_vector(std::get<FfnSpec>(layer.feed_forward).down_bias, memory),
          .kv_cache = memory.allocate(BufferId::kStatePages),
          .kv_type = limits.kv_type};
}

}  // namespace hearth
