#include "tests/support/numbers.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "common/base/arithmetic.h"
#include "common/model/coding.h"
#include "common/model/tensor_reader.h"

namespace hearth {
namespace {

// A sum, and the sum of its terms' sizes, to which its rounding error is proportional.
struct Sum {
  double value = 0;
  double size = 0;
};

Sum dot(const float* weights, const float* inputs, size_t count) {
  Sum sum;
  for (size_t i = 0; i < count; ++i) {
    const double term = static_cast<double>(weights[i]) * inputs[i];
    sum.value += term;
    sum.size += std::abs(term);
  }
  return sum;
}

}  // namespace

Tensor random_tensor(WeightType type, size_t rows, size_t columns, uint64_t seed) {
  return {.offset = seed, .type = type, .rows = rows, .columns = columns};
}

size_t whole_blocks(WeightType type, size_t columns) {
  return round_up(columns, info(type).block_weights);
}

FfnSpec random_ffn(WeightType type, size_t neurons, size_t width, Activation activation) {
  const WeightType row_type = whole_blocks(type, width) == width ? type : WeightType::kQ5_1;
  neurons = whole_blocks(type, neurons);
  return {activation, random_tensor(row_type, neurons, width, 1),
          random_tensor(row_type, neurons, width, 2), random_tensor(type, width, neurons, 3)};
}

FfnSpec with_down_by_neuron(FfnSpec ffn) {
  ffn.down = random_tensor(ffn.down.type, ffn.neurons(), ffn.width(), 3).transposed();
  return ffn;
}

FfnSpec without_gate(FfnSpec ffn) {
  ffn.gate = {};
  ffn.up_bias = random_tensor(WeightType::kF32, 1, ffn.neurons(), 4);
  return ffn;
}

double activated(Activation activation, double x) {
  if (activation.is_relu()) return x >= activation.threshold ? x : 0;
  if (activation.curve == Activation::kSilu) return x / (1 + std::exp(-x));
  if (activation.curve == Activation::kGelu) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  // (1 + tanh(y)) / 2, in a form that keeps its digits for large negative y.
  const double y = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  return x / (1 + std::exp(-2 * y));
}

std::vector<float> random_values(size_t count, uint64_t seed) {
  Random random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(2 * random.uniform() - 1);
  return values;
}

std::vector<float> roundable_values(size_t count, uint64_t seed) {
  Random random(seed);
  std::vector<float> values(count);
  for (size_t first = 0; first < count; first += kGroup) {
    const float step = static_cast<float>(1 + random.next() % 4) / 256;
    for (size_t i = 0; i < kGroup; ++i) {
      values[first + i] = step * (static_cast<float>(random.next() % 255) - 127);
    }
    values[first + random.next() % kGroup] = step * (random.next() % 2 == 0 ? 127 : -127);
  }
  return values;
}

std::vector<uint32_t> random_subset(size_t limit, double chance, uint64_t seed) {
  Random random(seed);
  std::vector<uint32_t> subset;
  for (uint32_t i = 0; i < limit; ++i) {
    if (random.uniform() < chance) subset.push_back(i);
  }
  return subset;
}

void Expected::add(std::span<const float> offsets) {
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] += offsets[i];
    tolerances[i] += 1e-6 * std::abs(offsets[i]);
  }
}

testing::AssertionResult agrees(std::span<const float> actual, const Expected& expected) {
  if (actual.size() != expected.values.size()) {
    return testing::AssertionFailure()
           << actual.size() << " values, not " << expected.values.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!(std::abs(actual[i] - expected.values[i]) <= expected.tolerances[i])) {
      return testing::AssertionFailure() << "value " << i << " is " << actual[i] << ", not "
                                         << expected.values[i] << " ± " << expected.tolerances[i];
    }
  }
  return testing::AssertionSuccess();
}

Expected expected_product(const Tensor& matrix, std::span<const float> inputs,
                          double relative_error) {
  const std::vector<float> weights = read_floats(matrix);
  Expected expected;
  for (size_t first = 0; first < inputs.size(); first += matrix.columns) {
    for (size_t row = 0; row < matrix.rows; ++row) {
      const Sum sum = dot(&weights[row * matrix.columns], &inputs[first], matrix.columns);
      expected.values.push_back(sum.value);
      expected.tolerances.push_back(relative_error * sum.size);
    }
  }
  return expected;
}

namespace {

// The two factors of each neuron's value: the first before its activation, and with no gate, 1.
std::pair<Expected, Expected> expected_factors(const FfnSpec& ffn, std::span<const float> inputs,
                                               double relative_error) {
  Expected first = expected_product(ffn.activated(), inputs, relative_error);
  if (ffn.gated()) {
    Expected second = expected_product(ffn.up, inputs, relative_error);
    for (double& value : second.values) {
      if (ffn.activation.on_both) value = activated(ffn.activation, value);
    }
    return {first, second};
  }
  const std::vector<float> bias = read_floats(ffn.up_bias);
  std::vector<float> biases;
  while (biases.size() < first.values.size()) biases.insert(biases.end(), bias.begin(), bias.end());
  first.add(biases);
  return {first, {std::vector<double>(biases.size(), 1), std::vector<double>(biases.size(), 0)}};
}

}  // namespace

RandomExperts::RandomExperts(size_t count, WeightType type, size_t neurons, size_t width,
                             std::optional<WeightType> down_type) {
  for (uint64_t seed = 100; specs.size() < count; seed += 3) {
    specs.push_back({Activation::kSilu, random_tensor(type, neurons, width, seed),
                     random_tensor(type, neurons, width, seed + 1),
                     random_tensor(down_type.value_or(type), width, neurons, seed + 2)});
  }
  shape = Expert::shape_of(specs[0]);
  memory = Buffer(count * shape.bytes());
  for (size_t i = 0; i < count; ++i) {
    const std::span block = memory.as<std::byte>().subspan(i * shape.bytes(), shape.bytes());
    pack_expert(specs[i], TensorReader::Cache::kKeep, block);
    blocks.push_back(block.data());
  }
}

Expected RandomExperts::expected(std::span<const Selection> selections,
                                 std::span<const float> inputs, double relative_error) const {
  const size_t width = shape.width();
  const std::vector<uint32_t> neurons = random_subset(shape.neurons(), 1, 0);
  const std::vector<Selection> all(selections.size());
  Expected total{std::vector<double>(inputs.size()), std::vector<double>(inputs.size())};
  for (uint32_t expert = 0; expert < specs.size(); ++expert) {
    const Expected alone = expected_ffn(specs[expert], neurons, all, inputs, relative_error);
    for (size_t token = 0; token < selections.size(); ++token) {
      const Selection& selection = selections[token];
      const auto listed = std::ranges::find(selection.neurons, expert);
      if (listed == selection.neurons.end()) continue;
      const double weight = selection.weights[listed - selection.neurons.begin()];
      for (size_t i = token * width; i < (token + 1) * width; ++i) {
        total.values[i] += weight * alone.values[i];
        total.tolerances[i] += std::abs(weight) * alone.tolerances[i];
      }
    }
  }
  return total;
}

ThresholdCase::ThresholdCase(const FfnSpec& ffn, std::span<const uint32_t> held,
                             std::span<const float> inputs, bool up_leads)
    : thresholding{up_leads && ffn.gated()} {
  Random random(9);
  for (size_t i = 0; i < held.size(); ++i) {
    if (ffn.gated())
      thresholding.lead_weights.push_back(static_cast<float>(0.2 + random.uniform()));
    thresholding.down_weights.push_back(static_cast<float>(0.5 + 2 * random.uniform()));
  }
  const auto [gate, up] = expected_factors(ffn, inputs, 0);
  std::vector<double> lead_sizes;
  std::vector<double> down_sizes;
  for (size_t first = 0; first < gate.values.size(); first += ffn.neurons()) {
    for (size_t i = 0; i < held.size(); ++i) {
      const double opened = activated(ffn.activation, gate.values[first + held[i]]);
      const double other = up.values[first + held[i]];
      lead_sizes.push_back(
          ffn.gated() ? std::abs(up_leads ? other : opened) * thresholding.lead_weights[i] : 1e30);
      down_sizes.push_back(std::abs(opened * other) * thresholding.down_weights[i]);
    }
  }
  std::vector<double> sorted = down_sizes;
  if (ffn.gated()) sorted.insert(sorted.end(), lead_sizes.begin(), lead_sizes.end());
  std::erase(sorted, 0.0);
  std::ranges::sort(sorted);
  size_t widest = sorted.size() / 3;
  for (size_t i = widest; i < sorted.size() / 2; ++i) {
    if (sorted[i + 1] - sorted[i] > sorted[widest + 1] - sorted[widest]) widest = i;
  }
  threshold = static_cast<float>((sorted[widest] + sorted[widest + 1]) / 2);
  fired.resize(down_sizes.size() / held.size());
  for (size_t at = 0; at < down_sizes.size(); ++at) {
    if (std::min(lead_sizes[at], down_sizes[at]) > threshold)
      fired[at / held.size()].push_back(at % held.size());
    if (at < held.size() && lead_sizes[at] > threshold) ++followed;
  }
}

std::vector<Selection> ThresholdCase::as_lists() const {
  std::vector<Selection> selections;
  selections.reserve(fired.size());
  for (const std::vector<uint32_t>& list : fired)
    selections.push_back({Selection::Kind::kList, list});
  return selections;
}

Expected expected_ffn(const FfnSpec& ffn, std::span<const uint32_t> held,
                      std::span<const Selection> selections, std::span<const float> inputs,
                      double relative_error) {
  const auto [gate, up] = expected_factors(ffn, inputs, relative_error);
  const bool has_minimums = coding_of(ffn.down.load_as).minimums;
  const bool by_neuron = ffn.down.lies_by_column();
  const std::vector<float> down = read_floats(by_neuron ? ffn.down.transposed() : ffn.down);
  Expected expected;
  for (size_t token = 0; token < selections.size(); ++token) {
    std::vector<uint32_t> active(held.begin(), held.end());
    if (selections[token].kind == Selection::Kind::kList) {
      active.clear();
      for (const uint32_t i : selections[token].neurons) active.push_back(held[i]);
    }
    std::vector<Sum> hidden(ffn.neurons());  // Here `size` is the possible error.
    std::vector<double> steps(ffn.neurons() / kGroup);
    for (const uint32_t neuron : active) {
      const size_t i = token * ffn.neurons() + neuron;
      const double opened = activated(ffn.activation, gate.values[i]);
      const double slope =
          ffn.activation.curve >= Activation::kGeluTanh ? 1.13 : 1.1;  // At its steepest.
      hidden[neuron] = {opened * up.values[i], slope * gate.tolerances[i] * std::abs(up.values[i]) +
                                                   2 * up.tolerances[i] * std::abs(opened)};
      double& step = steps[neuron / kGroup];
      if (!is_float(ffn.down.load_as) && !by_neuron) {
        step = std::max(step, std::abs(hidden[neuron].value) / 127);
      }
    }
    for (size_t column = 0; column < ffn.width(); ++column) {
      double sum = 0;
      double variance = 0;
      for (const uint32_t neuron : active) {
        const double weight =
            down[by_neuron ? neuron * ffn.width() + column : column * ffn.neurons() + neuron];
        sum += hidden[neuron].value * weight;
        // Rounding to a step has variance step² / 12. The neurons' errors are independent.
        variance +=
            weight * weight *
            (std::pow(steps[neuron / kGroup], 2) / 12 + std::pow(hidden[neuron].size, 2) / 9);
        // A weight with a minimum is a difference, which rounds as its terms do even where it is 0.
        // They are as large as a typical weight.
        if (has_minimums) variance += std::pow(0x1p-24 * hidden[neuron].value, 2) / ffn.neurons();
      }
      expected.values.push_back(sum);
      expected.tolerances.push_back(6 * std::sqrt(variance));
    }
  }
  return expected;
}

}  // namespace hearth
