#include "gateway/tools/check_worker/reference_ffn.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>
#include <tuple>

#include "common/model/tensor_reader.h"

namespace hearth::check {
namespace {

// No rounding error is this many standard deviations wide.
constexpr double kDeviations = 5;

// Sums of floats in any order, and a decent exp or erf. The two GELUs differ by 40 times this.
constexpr double kFloatError = 0x1p-17;

// The standard deviation that a worker may add to a value by rounding it for weights of this type:
// to that type of float, or for codes to 8 bits with as few as one scale a token.
double rounding_error(WeightType type, double value, double largest) {
  if (!is_float(type)) return largest / 127 / std::sqrt(12.0);
  const double share = type == WeightType::kBF16  ? 0x1p-9
                       : type == WeightType::kF16 ? 0x1p-12
                                                  : kFloatError;
  return share * std::abs(value);
}

template <typename Value>
double dot_product(std::span<const float> weights, std::span<const Value> values) {
  return std::transform_reduce(weights.begin(), weights.end(), values.begin(), 0.0, std::plus<>(),
                               std::multiplies<double>());
}

double norm_of(const std::vector<double>& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

void subtract_row(double factor, std::span<const float> row, std::vector<double>& from) {
  for (size_t i = 0; i < row.size(); ++i) from[i] -= factor * row[i];
}

// A ReLU's cut is left to the caller.
double smooth_part(Activation::Curve curve, double x) {
  switch (curve) {
    case Activation::kSilu: return x / (1 + std::exp(-x));
    case Activation::kClampedSilu:
      return std::min(x, 7.0) / (1 + std::exp(-1.702 * std::min(x, 7.0)));
    case Activation::kGelu: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Activation::kGeluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    default: return x;
  }
}

}  // namespace

struct ReferenceFfn::Outcome {
  double value;  // If it counts.
  bool counts;   // It passes its ReLU and its threshold.
};

struct ReferenceFfn::Neuron {
  size_t position;
  double value;
  bool counts;
  bool doubtful = false;  // Rounding may decide whether it counts.
  double error = 0;       // The standard deviation of its value.
};

struct ReferenceFfn::Comparison {
  Judgement judgement;
  std::vector<double> excess;  // The worker's output, less the right one.
  std::vector<double> values;  // For each position; 0 where it does not count.
};

ReferenceFfn::ReferenceFfn(const ColdLoad::Layer& layer, Reading reading)
    : activation_(layer.ffn.activation),
      thresholding_(layer.thresholding),
      gated_(layer.ffn.gated()),
      gate_(read_rows(layer.ffn.gate, layer.neurons, reading)),
      up_(read_rows(layer.ffn.up, layer.neurons, reading)),
      down_(read_rows(layer.ffn.down.transposed(), layer.neurons, reading)),
      bias_(read_rows(gated_ ? layer.ffn.gate_bias : layer.ffn.up_bias.transposed(), layer.neurons,
                      reading)
                .weights),
      up_bias_(read_rows(gated_ ? layer.ffn.up_bias : Tensor(), layer.neurons, reading).weights) {}

ReferenceFfn::Matrix ReferenceFfn::read_rows(Tensor tensor, std::span<const uint32_t> neurons,
                                             Reading reading) {
  if (!tensor.present()) return {};
  Matrix matrix{tensor.load_as};
  if (reading == Reading::kAsStored) tensor.load_as = tensor.type;
  const bool by_column = tensor.column_stride != 0;
  const std::vector<float> stored = read_floats(by_column ? tensor.transposed() : tensor);
  for (const size_t neuron : neurons) {
    double squares = 0;
    for (size_t column = 0; column < tensor.columns; ++column) {
      const float weight =
          stored[by_column ? column * tensor.rows + neuron : neuron * tensor.columns + column];
      matrix.weights.push_back(weight);
      squares += double{weight} * weight;
    }
    matrix.norms.push_back(std::sqrt(squares));
  }
  return matrix;
}

// With no gate, `gate` is what the activation takes, and `up` is 1.
ReferenceFfn::Outcome ReferenceFfn::outcome(const AnsweredToken& token,
                                            const Activation& activation, size_t position,
                                            double gate, double up) const {
  const double activated = smooth_part(activation.curve, gate);
  const double value =
      activated *
      (activation.curve == Activation::kClampedSilu ? std::clamp(up, -7.0, 7.0) + 1 : up);
  const bool silent =
      (activation.is_relu() && gate < activation.threshold) || (activation.on_both && up < 0);
  if (silent || token.selection.kind != Selection::Kind::kThreshold) return {value, !silent};
  const auto passes = [&](double factor, const std::vector<float>& weights) {
    return weights.empty() || std::abs(factor) * weights[position] >= token.threshold;
  };
  return {value, passes(thresholding_.up_leads ? up : activated, thresholding_.lead_weights) &&
                     passes(value, thresholding_.down_weights)};
}

std::vector<ReferenceFfn::Neuron> ReferenceFfn::evaluate(const AnsweredToken& token,
                                                         const Activation& activation) const {
  const std::span<const float> x = token.input;
  const double typical = std::sqrt(dot_product(x, x) / static_cast<double>(x.size()));
  const double largest = std::max(std::ranges::max(x), -std::ranges::min(x));
  const auto reach = [&](const Matrix& matrix, size_t position) {
    return kDeviations * matrix.norms[position] * rounding_error(matrix.type, typical, largest);
  };
  const bool listed = token.selection.kind == Selection::Kind::kList;
  const Matrix& activated = gated_ ? gate_ : up_;
  std::vector<Neuron> neurons(listed ? token.selection.neurons.size() : up_.norms.size());
  for (size_t i = 0; i < neurons.size(); ++i) {
    const size_t position = listed ? token.selection.neurons[i] : i;
    const double gate =
        dot_product(activated.row(position), x) + (bias_.empty() ? 0 : bias_[position]);
    const double up =
        gated_ ? dot_product(up_.row(position), x) + (up_bias_.empty() ? 0 : up_bias_[position])
               : 1;
    const Outcome exact = outcome(token, activation, position, gate, up);
    Neuron& neuron = neurons[i] = {position, exact.value, exact.counts};
    for (const double gate_shift : {-reach(activated, position), reach(activated, position)}) {
      for (const double side : {-1.0, 1.0}) {
        const Outcome rounded = outcome(token, activation, position, gate + gate_shift,
                                        gated_ ? up + side * reach(up_, position) : up);
        neuron.doubtful |= rounded.counts != exact.counts;
        neuron.error = std::max(neuron.error, std::abs(rounded.value - exact.value) / kDeviations);
      }
    }
    neuron.error = std::max(neuron.error, kFloatError * std::abs(gate * up));
  }
  std::erase_if(neurons, [](const Neuron& neuron) { return !neuron.counts && !neuron.doubtful; });
  return neurons;
}

ReferenceFfn::Comparison ReferenceFfn::compare(const AnsweredToken& token,
                                               const Activation& activation) const {
  const std::vector<Neuron> neurons = evaluate(token, activation);
  Comparison result{.excess = std::vector<double>(token.output.size()),
                    .values = std::vector<double>(up_.norms.size())};
  Judgement& judgement = result.judgement;
  for (const Neuron& neuron : neurons) {
    judgement.least_fired += !neuron.doubtful && std::abs(neuron.value) > neuron.error ? 1 : 0;
    if (!neuron.counts) continue;
    result.values[neuron.position] = neuron.value;
    subtract_row(neuron.value, down_.row(neuron.position), result.excess);
  }
  judgement.max_fired = neurons.size();
  judgement.size = norm_of(result.excess);
  for (size_t i = 0; i < token.output.size(); ++i) result.excess[i] += token.output[i];

  // A doubtful neuron counts if that fits the output better. The second pass corrects choices that
  // a larger neuron's absence had swayed.
  for (int pass = 0; pass < 2; ++pass) {
    for (const Neuron& neuron : neurons) {
      if (!neuron.doubtful) continue;
      double& value = result.values[neuron.position];
      const double change = value == 0 ? neuron.value : -value;
      const std::span<const float> row = down_.row(neuron.position);
      const double length = change * down_.norms[neuron.position];
      if (2 * change * dot_product<double>(row, result.excess) <= length * length) continue;
      subtract_row(change, row, result.excess);
      value += change;
    }
  }
  judgement.error = norm_of(result.excess);
  set_tolerances(neurons, result);
  return result;
}

void ReferenceFfn::set_tolerances(std::span<const Neuron> neurons, Comparison& comparison) const {
  double largest = 0;
  for (const Neuron& neuron : neurons) largest = std::max(largest, std::abs(neuron.value));
  std::vector<double> variances(comparison.excess.size());
  double widest = 0;
  for (const Neuron& neuron : neurons) {
    const double error =
        std::hypot(neuron.error, rounding_error(down_.type, neuron.value, largest));
    const std::span<const float> row = down_.row(neuron.position);
    for (size_t i = 0; i < row.size(); ++i) variances[i] += (error * row[i]) * (error * row[i]);
    widest = std::max(widest, error * down_.norms[neuron.position]);
  }
  // The norm of independent errors stays near the root of their variances, but for the largest one.
  const double total = std::accumulate(variances.begin(), variances.end(), 0.0);
  Judgement& judgement = comparison.judgement;
  judgement.tolerance = 1.5 * std::sqrt(total) + kDeviations * widest;

  // In that norm one wrong output would drown. Millions are judged, hence the wider margin; and
  // weights of zero may still be summed inexactly, hence the floor.
  const double floor = total / static_cast<double>(variances.size()) / 16;
  for (size_t i = 0; total > 0 && i < variances.size(); ++i) {
    const double allowed = 1.5 * kDeviations * std::sqrt(variances[i] + floor);
    const double share = std::abs(comparison.excess[i]) / allowed;
    if (share <= judgement.worst_share) continue;
    judgement.worst_share = share;
    judgement.worst_output = i;
  }
}

Judgement ReferenceFfn::judge(const AnsweredToken& token) const {
  return compare(token, activation_).judgement;
}

std::string ReferenceFfn::diagnose(const AnsweredToken& token) const {
  for (const auto& [name, other] : kActivations) {
    const Judgement judgement = compare(token, other).judgement;
    if (judgement.passed() && judgement.size > 0) return fmt::format("it is what {} gives", name);
  }
  const Comparison found = compare(token, activation_);
  const auto [error, tolerance] = std::pair(found.judgement.error, found.judgement.tolerance);
  const double allowed = tolerance + kFloatError * error;
  // Whether the error is within bounds but for a part of this length.
  const auto explains = [left = error * error - allowed * allowed](double length) {
    return left <= length * length;
  };
  size_t position = 0;  // Of the neuron whose row of `down` best matches the error.
  double along = 0;
  for (size_t i = 0; i < found.values.size(); ++i) {
    const double length = dot_product<double>(down_.row(i), found.excess) / down_.norms[i];
    if (std::abs(length) > std::abs(along)) std::tie(position, along) = std::pair(i, length);
  }
  const size_t worst = found.judgement.worst_output;
  if (std::abs(found.excess[worst]) > std::abs(along) && explains(found.excess[worst])) {
    return fmt::format("its element {} is {:.6g} instead of {:.6g}", worst, token.output[worst],
                       token.output[worst] - found.excess[worst]);
  }
  if (!explains(along) || std::abs(along) < error / 2) return {};
  const double right = found.values[position];
  const double given = right + along / down_.norms[position];
  if (right == 0) return fmt::format("the neuron at position {} should not count", position);
  if (std::abs(given) < std::abs(right) / 5) {
    return fmt::format("the neuron at position {} is missing", position);
  }
  return fmt::format("the neuron at position {} has the value {:.6g} instead of {:.6g}", position,
                     given, right);
}

}  // namespace hearth::check
