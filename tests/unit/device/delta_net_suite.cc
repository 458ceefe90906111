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

TEST_P(Operations, ADeltaNetCarriesEachSequencesStateFromStepToStep) {
  for (const DeltaNetShape& shape : {DeltaNetShape{2, 4, 128, 128, 4, true},
                                     {2, 6, 32, 96, 4, false},
                                     {1, 1, 96, 32, 8, false}}) {
    const NetWeights weights(shape);
    std::array sequences = {NetSequence(shape, weights, 1000), NetSequence(shape, weights, 2000)};
    // A sequence that starts must not heed what its slot holds.
    float* states = put(std::vector<float>(size_t{2} * shape.state_floats(), NAN));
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
      auto* out = device->allocate<float>(in.values.size());
      device->run_delta_net({shape,
                             {put(weights.convolution), put(weights.rates), put(weights.step_bias),
                              put(weights.gain), kEpsilon},
                             tokens,
                             runs.size(),
                             put(runs),
                             put(in.queries),
                             put(in.keys),
                             put(in.values),
                             put(in.gates),
                             put(in.betas),
                             put(in.alphas),
                             device->allocate<float>(size_t{tokens} * shape.channels()),
                             states,
                             out});
      EXPECT_TRUE(agrees(get(out, in.values.size()), expected))
          << shape.key_width << ", " << tokens << " tokens";
    }
  }
}

}  // namespace
}  // namespace hearth
