#include "common/neurons/neuron_set.h"

#include "common/base/error.h"
#include "common/kernels/weight_loader.h"
#include "common/neurons/ffn_job.h"

namespace hearth {

NeuronVectors NeuronVectors::from_neuron(size_t first) const {
  const auto moved = [&](const float* vector) {
    return vector == nullptr ? vector : vector + first;
  };
  return {moved(bias), moved(lead_weights), moved(down_weights), up_leads};
}

NeuronVectors load_neuron_vectors(const FfnSpec& ffn, std::span<const uint32_t> neurons,
                                  const Thresholding& thresholding, WeightMemory& memory) {
  const size_t weighted = thresholding.down_weights.empty() ? 0 : neurons.size();
  if (thresholding.down_weights.size() != weighted ||
      thresholding.lead_weights.size() != (ffn.gated() ? weighted : 0)) {
    bad_input("a threshold needs a down weight for each neuron, and with a gate a lead weight");
  }
  std::vector<float> bias;
  if (ffn.up_bias.present()) {
    const std::vector<float> all = read_floats(ffn.up_bias);
    for (const uint32_t neuron : neurons) bias.push_back(all[neuron]);
  }
  const auto place = [&](std::span<const float> values) {
    return values.empty() ? nullptr : memory.place_copy(values);
  };
  return {place(bias), place(thresholding.lead_weights), place(thresholding.down_weights),
          ffn.gated() && thresholding.up_leads};
}

NeuronSet load_neurons(const FfnSpec& ffn, std::span<const uint32_t> neurons, WeightLoader& loader,
                       WeightMemory& memory, const Thresholding& thresholding) {
  const auto has_shape = [](const Tensor& tensor, size_t rows, size_t columns) {
    return tensor.rows == rows && tensor.columns == columns;
  };
  const bool consistent = (!ffn.gated() || has_shape(ffn.gate, ffn.neurons(), ffn.width())) &&
                          has_shape(ffn.down, ffn.width(), ffn.neurons());
  if (!consistent || ffn.width() % kGroup != 0 || ffn.neurons() % kGroup != 0) {
    bad_input("gate, up and down must match in shape, with sides that are multiples of {}", kGroup);
  }
  if (ffn.up_bias.present() && (ffn.gated() || !has_shape(ffn.up_bias, 1, ffn.neurons()))) {
    bad_input("a bias needs a value for each neuron, and an FFN with no gate");
  }
  check_neuron_list(neurons, ffn.neurons());
  return {.activation = ffn.activation,
          .gate = loader.load_rows(ffn.gate, neurons, memory),
          .up = loader.load_rows(ffn.up, neurons, memory),
          .down = loader.load_down(ffn.down, neurons, memory),
          .vectors = load_neuron_vectors(ffn, neurons, thresholding, memory)};
}

}  // namespace hearth
