#include <algorithm>
#include <cmath>

#include "tests/support/numbers.h"
#include "tests/unit/device/operation_suite.h"

namespace hearth {
namespace {

constexpr float kEpsilon = 1e-3F;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

void normalize(std::span<double> values, double count, double epsilon) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  for (double& value : values) value /= std::sqrt(squares / count + epsilon);
}

struct NetWeights {
  explicit NetWeights(const DeltaNetShape& shape)
      : convolution(random_values(size_t{shape.taps} * shape.channels(), 1)),
        rates(random_values(shape.value_heads, 2)),
        step_bias(random_values(shape.value_heads, 3)),
        gain(random_values(shape.value_width, 4)) {
    for (float& rate : rates) rate = -rate * rate / 4;
  }

  std::vector<float> convolution, rates, step_bias, gain;
};

// Some tokens' inputs.
struct NetInputs {
  std::vector<float> queries, keys, values, gates, betas, alphas;
};

// One sequence, by the definition.
class NetSequence {
 public:
  NetSequence(const DeltaNetShape& shape, const NetWeights& weights, uint64_t seed)
      : shape_(shape), weights_(weights), seed_(seed), state_(shape.matrix_floats()) {}

  uint32_t length() const { return history_.size(); }

  void add_token(NetInputs& inputs, Expected& expected) {
    std::vector<float>& raw = history_.emplace_back();
    for (auto* part : {&inputs.queries, &inputs.keys, &inputs.values}) {
      const auto drawn = draw(*part, part == &inputs.values ? shape_.values() : shape_.keys());
      raw.insert(raw.end(), drawn.begin(), drawn.end());
    }
    const auto gates = draw(inputs.gates, shape_.values());
    const auto betas = draw(inputs.betas, shape_.value_heads);
    const auto alphas = draw(inputs.alphas, shape_.value_heads);
    const std::vector<double> mixed = convolve();
    for (uint32_t head = 0; head < shape_.value_heads; ++head) {
      const double step = std::log1p(std::exp(alphas[head] + weights_.step_bias[head]));
      std::vector<double> out =
          learn(head, mixed, sigmoid(betas[head]), std::exp(weights_.rates[head] * step));
      normalize(out, shape_.value_width, kEpsilon);
      for (size_t i = 0; i < out.size(); ++i) {
        const double gate = gates[head * out.size() + i];
        expected.values.push_back(out[i] * weights_.gain[i] * gate * sigmoid(gate));
        expected.tolerances.push_back(1e-5);
      }
    }
  }

 private:
  std::vector<float> draw(std::vector<float>& to, size_t count) {
    std::vector<float> values = random_values(count, ++seed_);
    to.insert(to.end(), values.begin(), values.end());
    return values;
  }

  std::vector<double> convolve() const {
    std::vector<double> mixed(shape_.channels());
    for (size_t channel = 0; channel < mixed.size(); ++channel) {
      for (size_t age = 0; age < std::min(shape_.taps, length()); ++age) {
        mixed[channel] += double{history_[length() - 1 - age][channel]} *
                          weights_.convolution[(shape_.taps - 1 - age) * mixed.size() + channel];
      }
      mixed[channel] *= sigmoid(mixed[channel]);
    }
    for (size_t head = 0; head < 2 * shape_.key_heads; ++head)
      normalize(std::span(mixed).subspan(head * shape_.key_width, shape_.key_width), 1, 1e-6);
    return mixed;
  }

  std::vector<double> learn(uint32_t head, const std::vector<double>& mixed, double beta,
                            double decay) {
    const size_t width = shape_.key_width;
    const double* query = &mixed[shape_.key_head_of(head) * width];
    const double* key = query + shape_.keys();
    std::vector<double> out(shape_.value_width);
    for (size_t i = 0; i < out.size(); ++i) {
      double* row = &state_[(head * out.size() + i) * width];
      double error = mixed[2 * shape_.keys() + head * out.size() + i];
      for (size_t k = 0; k < width; ++k) error -= decay * row[k] * key[k];
      for (size_t k = 0; k < width; ++k) {
        row[k] = decay * row[k] + beta * error * key[k];
        out[i] += row[k] * query[k] / std::sqrt(width);
      }
    }
    return out;
  }

  DeltaNetShape shape_;
  const NetWeights& weights_;
  uint64_t seed_;
  std::vector<double> state_;
  std::vector<std::vector<float>> history_;
};

constexpr uint32_t kMaxHeld = 3;

// A net on a device, with two slots.
struct NetOnDevice {
  // A sequence that starts must not heed what its slot holds.
  NetOnDevice(Device& on, const DeltaNetShape& sizes)
      : device(on),
        shape(sizes),
        weights(sizes),
        states(put(on, std::vector<float>(size_t{2} * shape.state_floats(), NAN))),
        held(put(on, std::vector<float>(size_t{2} * kMaxHeld * shape.input_stride(), NAN))) {}

  std::vector<float> run(const std::vector<StateRun>& runs, const NetInputs& in) const {
    const auto on = [&](const auto& values) { return put(device, values); };
    const size_t tokens = in.betas.size() / shape.value_heads;
    auto* out = device.allocate<float>(in.values.size());
    device.run_delta_net(
        {shape,
         {on(weights.convolution), on(weights.rates), on(weights.step_bias), on(weights.gain),
          kEpsilon},
         tokens,
         runs.size(),
         on(runs),
         on(in.queries),
         on(in.keys),
         on(in.values),
         on(in.gates),
         on(in.betas),
         on(in.alphas),
         device.allocate<float>((tokens + runs.size() * kMaxHeld) * shape.input_stride()),
         states,
         out,
         held,
         kMaxHeld});
    return get(device, out, in.values.size());
  }

  Device& device;
  DeltaNetShape shape;
  NetWeights weights;
  float* states;
  float* held;
};

TEST_P(Operations, ADeltaNetCarriesEachSequencesStateFromStepToStep) {
  for (const DeltaNetShape& shape : {DeltaNetShape{2, 4, 128, 128, 4, true},
                                     {2, 6, 32, 96, 4, false},
                                     {1, 1, 96, 32, 8, false}}) {
    const NetOnDevice net(*device, shape);
    std::array sequences = {NetSequence(shape, net.weights, 1000),
                            NetSequence(shape, net.weights, 2000)};
    for (const auto& counts : {std::array<uint32_t, 2>{0, 2}, {19, 1}, {1, 1}, {2, 9}, {1, 0}}) {
      NetInputs in;
      Expected expected;
      std::vector<StateRun> runs;
      uint32_t tokens = 0;
      for (uint32_t i = 0; i < 2; tokens += counts[i++]) {
        if (counts[i] > 0)
          runs.push_back({tokens, counts[i], 1 - i, std::min(sequences[i].length(), 1U)});
        for (uint32_t token = 0; token < counts[i]; ++token) sequences[i].add_token(in, expected);
      }
      EXPECT_TRUE(agrees(net.run(runs, in), expected))
          << shape.key_width << ", " << tokens << " tokens";
    }
  }
}

TEST_P(Operations, ADeltaNetForgetsRejectedTokensToTheBit) {
  struct Turn {
    uint32_t right, wrong, replayed, tentative;
  };
  const DeltaNetShape shape{1, 3, 32, 64, 4, false};
  const NetOnDevice net(*device, shape);
  NetSequence sequence(shape, net.weights, 1000);
  NetSequence strays(shape, net.weights, 2000);
  // The last turns add to what is held, as a drafter's do.
  for (const Turn turn : {Turn{2, 1, 0, 3},
                          {1, 3, 2, 3},
                          {4, 0, 0, 3},
                          {40, 1, 3, 1},
                          {1, 0, 0, 1},
                          {1, 0, 1, 2},
                          {0, 1, 2, 3},
                          {1, 0, 2, 0},
                          {2, 0, 0, 0}}) {
    const uint32_t continues = std::min(sequence.length(), 1U);
    Expected unused;
    NetInputs in;
    std::vector<float> plain;
    for (uint32_t i = 0; i < turn.right; ++i) {
      NetInputs alone;
      NetSequence(sequence).add_token(alone, unused);
      const std::vector<float> out = net.run({{0, 1, 0, std::min(sequence.length(), 1U)}}, alone);
      plain.insert(plain.end(), out.begin(), out.end());
      sequence.add_token(in, unused);
    }
    for (uint32_t i = 0; i < turn.wrong; ++i) strays.add_token(in, unused);
    std::vector<float> drafted =
        net.run({{0, turn.right + turn.wrong, 1, continues, turn.replayed, turn.tentative}}, in);
    drafted.resize(plain.size());
    EXPECT_EQ(drafted, plain) << sequence.length();
  }
}

}  // namespace
}  // namespace hearth
