#include "gpu_worker/model_weights.h"

namespace hearth {
namespace {

LinearWeights load_expansion(const LayerOrder& order, WeightLoader& loader, Device& device) {
  if (order.predictor.rank() == 0) return {};
  const RowMatrix matrix = loader.load_rows(order.predictor.expand, order.neurons, device);
  if (!order.predictor.expand_bias.present()) return {matrix};
  const std::vector<float> by_model = read_floats(order.predictor.expand_bias);
  std::vector<float> bias;
  bias.reserve(order.neurons.size());
  for (const uint32_t neuron : order.neurons) bias.push_back(by_model[neuron]);
  return {matrix, device.place_copy<float>(bias)};
}

NeuronSet load_hot(const FfnSpec& ffn, const LayerOrder& order, WeightLoader& loader,
                   Device& device) {
  const FfnSpec matrices{ffn.activation, ffn.gate, ffn.up, ffn.down};
  NeuronSet set =
      load_neurons(matrices, std::span(order.neurons).first(order.hot_neurons), loader, device);
  set.vectors = load_neuron_vectors(ffn, order.neurons, order.thresholding, device);
  return set;
}

}  // namespace

NormWeights load_norm(const NormSpec& norm, Device& device) {
  if (!norm.gain.present()) return {};
  std::vector<float> gain = read_floats(norm.gain);
  for (float& value : gain) value += norm.gain_offset;
  return {device.place_copy<float>(gain), load_vector(norm.bias, device)};
}

LayerWeights load_layer(const LayerSpec& layer, const LayerOrder& order, size_t kv_pages,
                        KvType kv_type, WeightLoader& loader, Device& device) {
  const AttentionSpec& attention = std::get<AttentionSpec>(layer.mixer);
  const auto linear = [&](const Tensor& matrix, const Tensor& bias) {
    return LinearWeights{loader.load_rows(matrix, device), load_vector(bias, device)};
  };
  return {.attention_norm = load_norm(layer.norms.mixer, device),
          .query = linear(attention.query, attention.query_bias),
          .key = linear(attention.key, attention.key_bias),
          .value = linear(attention.value, attention.value_bias),
          .attention_output = linear(attention.output, attention.output_bias),
          .query_norm = load_norm(attention.query_norm, device),
          .key_norm = load_norm(attention.key_norm, device),
          .attention_output_norm = load_norm(layer.norms.mixer_output, device),
          .ffn_norm = load_norm(layer.norms.ffn, device),
          .ffn_output_norm = load_norm(layer.norms.ffn_output, device),
          .reduce = linear(order.predictor.reduce, order.predictor.reduce_bias),
          .expand = load_expansion(order, loader, device),
          .rectified = order.predictor.rectified,
          .hot = load_hot(std::get<FfnSpec>(layer.feed_forward), order, loader, device),
          .down_bias = load_vector(std::get<FfnSpec>(layer.feed_forward).down_bias, device),
          .kv_cache = device.allocate_bytes(kv_pages * kv_page_bytes(attention.shape, kv_type)),
          .kv_type = kv_type};
}

}  // namespace hearth
