#include "planner/fit/activity.h"

#include <algorithm>
#include <cmath>

#include "common/kernels/kernels.h"
#include "common/model/blocks.h"
#include "common/neurons/neuron_set.h"

namespace hearth {
namespace {

Table plus_bias(Table table, const Tensor& bias) {
  if (!bias.present()) return table;
  const std::vector<float> values = read_floats(bias);
  for (size_t token = 0; token < table.rows; ++token) {
    std::ranges::transform(table.row(token), values, table.row(token).begin(), std::plus());
  }
  return table;
}

}  // namespace

LayerBench::LayerBench(const FfnSpec& ffn, ThreadPool& pool) : ffn_(ffn), pool_(pool) {
  WeightLoader loader(pool, TensorReader::Cache::kKeep);
  gate_ = loader.load_rows(ffn.gate, memory_);
  up_ = loader.load_rows(ffn.up, memory_);
}

size_t LayerBench::max_tokens(const FfnSpec& ffn) {
  constexpr size_t kTableBytes = size_t{128} << 20;
  return std::clamp<size_t>(kTableBytes / sizeof(float) / ffn.neurons(), 512, 4096);
}

Activity LayerBench::activity(const Table& inputs) const {
  const Table sample = inputs.thinned(max_tokens(ffn_));
  Activity result{plus_bias(row_products(sample, ffn_.gated() ? gate_ : up_, pool_), ffn_.up_bias)};
  if (ffn_.gated()) result.up = row_products(sample, up_, pool_);
  if (ffn_.activation.is_relu()) result.raw = result.opened;
  select_kernels().activate(ffn_.activation, result.opened.values);
  if (ffn_.activation.on_both) select_kernels().activate(ffn_.activation, result.up.values);
  return result;
}

Table LayerBench::scores(const Predictor& predictor, const Table& inputs) const {
  HostWeightMemory memory;
  WeightLoader loader(pool_, TensorReader::Cache::kKeep);
  const auto apply = [&](const Table& in, const Tensor& matrix, const Tensor& bias) {
    return plus_bias(row_products(in, loader.load_rows(matrix, memory), pool_), bias);
  };
  const Table hidden =
      apply(inputs.thinned(max_tokens(ffn_)), predictor.reduce, predictor.reduce_bias);
  return apply(hidden, predictor.expand, predictor.expand_bias);
}

std::vector<float> LayerBench::down_norms() const {
  const bool by_neuron = ffn_.down.blocks_by_column();
  const Tensor down = by_neuron ? ffn_.down.transposed() : ffn_.down;
  const TensorReader reader(down);
  std::vector<std::byte> scratch;
  std::vector<float> weights(kGroup * down.columns);
  std::vector<float> norms(ffn_.neurons());
  for (size_t first = 0; first < down.rows; first += kGroup) {
    decode_weights(down.load_as, reader.read(first, kGroup, scratch), weights);
    for (size_t row = 0; row < kGroup; ++row) {
      const auto values = std::span(weights).subspan(row * down.columns, down.columns);
      for (size_t i = 0; i < values.size(); ++i) {
        norms[by_neuron ? first + row : i] += values[i] * values[i];
      }
    }
  }
  for (float& norm : norms) norm = std::sqrt(norm);
  return norms;
}

NeuronRates count_rates(const Activity& activity, const Table& scores,
                        const Thresholding& thresholding, const LayerChoice& choice) {
  const size_t neurons = activity.neurons();
  const bool predicts = choice.selector == Selector::kPredictor;
  const bool cuts = choice.selector == Selector::kThreshold;
  const Table& leads = cuts && thresholding.up_leads ? activity.up : activity.opened;
  const auto passes = [&](float value, const std::vector<float>& weights, size_t i) {
    return cuts && !weights.empty() ? reaches(choice.threshold, value, weights[i]) : value != 0;
  };
  NeuronRates counted{std::vector<float>(neurons), std::vector<float>(neurons)};
  for (size_t at = 0; at < leads.values.size();) {
    for (size_t i = 0; i < neurons; ++i, ++at) {
      const bool selected = predicts ? scores.values[at] > choice.threshold
                                     : passes(leads.values[at], thresholding.lead_weights, i);
      const bool large = passes(activity.value(at), thresholding.down_weights, i);
      counted.selected[i] += static_cast<float>(selected);
      counted.fired[i] += static_cast<float>(selected) * static_cast<float>(large);
    }
  }
  for (std::vector<float>* rates : {&counted.selected, &counted.fired}) {
    for (float& rate : *rates) rate /= static_cast<float>(activity.tokens());
  }
  return counted;
}

}  // namespace hearth
