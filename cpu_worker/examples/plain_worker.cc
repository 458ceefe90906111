// A CPU worker in plain loops over floats, on one thread: a place to start from.

#include <hearth/cpu_worker.h>

#include <cmath>
#include <numeric>

namespace {

using namespace hearth::cpu_worker;

class PlainNeurons final : public Neurons {
 public:
  void add_layer(const Layer& layer, Weights& weights) override {
    layers_.emplace_back().emplace_back(layer, weights);
  }

  void add_experts(const Layer& shape, std::span<const Expert> experts) override {
    layers_.emplace_back();
    for (const Expert& expert : experts) {
      Ffn& ffn = layers_.back().emplace_back(shape, *expert.weights);
      ffn.gate_bias = expert.gate_bias;
      ffn.up_bias = expert.up_bias;
    }
  }

  Counts run(const Command& command) override {
    const std::vector<Ffn>& ffns = layers_[command.layer];
    const size_t width = ffns[0].width;
    Counts counts;
    for (size_t token = 0; token < command.selections.size(); ++token) {
      const Selection& selection = command.selections[token];
      const float threshold = selection.kind == Selection::Kind::kThreshold ? command.threshold : 0;
      const auto x = command.input.subspan(token * width, width);
      const auto y = command.output.subspan(token * width, width);
      const auto add = [&](const Ffn& ffn, size_t neuron, float weight) {
        const float value = weight * ffn.value(neuron, x, threshold);
        counts.bytes_read += (ffn.gated ? 2 : 1) * x.size_bytes();
        if (value == 0) return;
        for (size_t c = 0; c < width; ++c) y[c] += value * ffn.down[neuron * width + c];
        counts.bytes_read += y.size_bytes();
        ++counts.neurons_fired;
      };
      const auto add_all = [&](const Ffn& ffn, float weight) {
        for (size_t neuron = 0; neuron < ffn.neurons.size(); ++neuron) add(ffn, neuron, weight);
      };
      if (selection.kind == Selection::Kind::kExperts) {
        for (size_t i = 0; i < selection.neurons.size(); ++i)
          add_all(ffns[selection.neurons[i]], selection.weights[i]);
      } else if (selection.kind == Selection::Kind::kList) {
        for (const uint32_t neuron : selection.neurons) add(ffns[0], neuron, 1);
      } else {
        add_all(ffns[0], 1);
      }
      command.note_progress();
    }
    return counts;
  }

 private:
  struct Ffn : Layer {
    Ffn(const Layer& layer, Weights& weights) : Layer(layer) {
      const auto all = [&](Weights::Part part) { return weights.floats(part, 0, neurons.size()); };
      if (gated) gate = all(Weights::Part::kGate);
      up = all(Weights::Part::kUp);
      down = all(Weights::Part::kDown);
    }

    std::vector<float> gate, up, down, gate_bias;

    // Zero if the neuron falls short of the threshold.
    float value(size_t neuron, std::span<const float> x, float threshold) const {
      const auto dot = [&](const std::vector<float>& rows) {
        return std::inner_product(x.begin(), x.end(), &rows[neuron * width], 0.0F);
      };
      const auto falls_short = [&](float size, const std::vector<float>& weights) {
        return threshold > 0 && std::abs(size) * weights[neuron] < threshold;
      };
      float result = up_factor(dot(up) + (up_bias.empty() ? 0 : up_bias[neuron]));
      if (!gated || activation == Activation::kDRelu) result = activate(result);
      if (gated) {
        const float opening = activate(dot(gate) + (gate_bias.empty() ? 0 : gate_bias[neuron]));
        if (falls_short(up_leads ? result : opening, lead_weights)) return 0;
        result *= opening;
      }
      return falls_short(result, down_weights) ? 0 : result;
    }
  };

  std::vector<std::vector<Ffn>> layers_;  // Each layer's one FFN, or its experts.
};

}  // namespace

int main() {
  const auto create = [](const Settings& /*settings*/) { return std::make_unique<PlainNeurons>(); };
  return serve({.name = "plain", .create = create, .takes_experts = true});
}
