// A CPU worker that uses every name in the released header, so that losing any breaks its build.

#include <hearth/cpu_worker.h>

#include <cmath>
#include <stdexcept>

namespace api = hearth::cpu_worker;

namespace {

using Part = api::Weights::Part;
using Kind = api::Selection::Kind;

constexpr api::Activation kActivations[] = {api::Activation::kSilu,     api::Activation::kRelu,
                                            api::Activation::kGeluTanh, api::Activation::kGelu,
                                            api::Activation::kFatRelu,  api::Activation::kDRelu};

std::vector<float> read_part(const api::Layer& layer, api::Weights& weights, Part part) {
  weights.note_progress();
  const std::optional<api::Codes> coded = weights.codes(part, 0, layer.neurons.size());
  if (!coded) return weights.floats(part, 0, layer.neurons.size());
  std::vector<float> values;
  for (const uint32_t row : coded->scale_rows) {
    for (size_t column = 0; column < layer.width; ++column) {
      const size_t at = (row * layer.width + column) / coded->columns_per_scale;
      const float scaled = coded->scales[at] * coded->codes[values.size()];
      values.push_back(coded->minimums.empty() ? scaled : scaled - coded->minimums[at]);
    }
  }
  return values;
}

struct Ffn {
  api::Layer layer;
  std::vector<float> gate, up, down;

  // Returns whether the neuron fired.
  bool add(size_t neuron, float least, const float* input, float* output) const {
    const size_t row = neuron * layer.width;
    float opening = 0;
    float factor = layer.up_bias.empty() ? 0 : layer.up_bias[neuron];
    for (size_t i = 0; i < layer.width; ++i) {
      factor += up[row + i] * input[i];
      if (layer.gated) opening += gate[row + i] * input[i];
    }
    if (!layer.gated || layer.activation == api::Activation::kDRelu) {
      factor = layer.activate(factor);
    }
    opening = layer.gated ? layer.activate(opening) : 1;
    const float value = opening * factor;
    if (least > 0) {
      const float lead = layer.up_leads ? factor : opening;
      if (layer.gated && std::abs(lead) * layer.lead_weights[neuron] < least) return false;
      if (std::abs(value) * layer.down_weights[neuron] < least) return false;
    }
    for (size_t i = 0; i < layer.width; ++i) output[i] += value * down[row + i];
    return value != 0;
  }
};

class Layers final : public api::Neurons {
 public:
  explicit Layers(const api::Settings& settings) : most_tokens_(settings.max_tokens) {
    if (settings.threads == 0) throw std::invalid_argument("there are no threads");
  }

  void add_layer(const api::Layer& layer, api::Weights& weights) override {
    bool known = false;
    for (const api::Activation activation : kActivations) known |= layer.activation == activation;
    if (!known || std::isnan(layer.activation_threshold)) {
      throw std::invalid_argument("the activation is unknown");
    }
    Ffn& ffn = ffns_.emplace_back();
    ffn.layer = layer;
    if (layer.gated) ffn.gate = read_part(layer, weights, Part::kGate);
    ffn.up = read_part(layer, weights, Part::kUp);
    ffn.down = read_part(layer, weights, Part::kDown);
  }

  api::Counts run(const api::Command& command) override {
    if (command.selections.size() > most_tokens_) throw std::invalid_argument("too many tokens");
    const Ffn& ffn = ffns_[command.layer];
    api::Counts counts{.bytes_read = 0, .neurons_fired = 0};
    size_t at = 0;
    for (const api::Selection& selection : command.selections) {
      const bool sparse = selection.kind == Kind::kThreshold && !command.no_skip;
      const auto add = [&](size_t neuron) {
        const float least = sparse ? command.threshold : 0;
        counts.neurons_fired += ffn.add(neuron, least, &command.input[at], &command.output[at]);
        counts.bytes_read += (ffn.layer.gated ? 3 : 2) * ffn.layer.width * sizeof(float);
      };
      if (selection.kind == Kind::kList) {
        for (const uint32_t neuron : selection.neurons) add(neuron);
      } else if (selection.kind == Kind::kAll || selection.kind == Kind::kThreshold) {
        for (size_t neuron = 0; neuron < ffn.layer.neurons.size(); ++neuron) add(neuron);
      }
      at += ffn.layer.width;
      command.note_progress();
    }
    return counts;
  }

 private:
  size_t most_tokens_;
  std::vector<Ffn> ffns_;
};

}  // namespace

int main() {
  const api::Worker worker{.name = "released", .create = [](const api::Settings& settings) {
                             return std::make_unique<Layers>(settings);
                           }};
  return api::serve(worker);
}
