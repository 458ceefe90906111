#include <algorithm>
#include <cmath>
#include <utility>

#include "common/base/error.h"
#include "common/model/parts.h"

namespace hearth {
namespace {

// Cuts a matrix into others, in order. With several `turns`, it holds that share of each in turn.
class RowCutter {
 public:
  RowCutter(Tensor whole, size_t turns) : whole_(std::move(whole)), turns_(turns) {}

  Tensor next(size_t rows) {
    if (!whole_.present()) return {};
    const size_t first = std::exchange(taken_, taken_ + rows);
    if (turns_ == 1) return whole_.some_rows(first, rows);
    return whole_.periodic_rows(first / turns_, rows / turns_, whole_.rows / turns_);
  }

 private:
  Tensor whole_;
  size_t turns_;
  size_t taken_ = 0;
};

void take_projections(const ModelConfig& config, const Parts& parts, AttentionSpec& spec) {
  const Family& family = config.family;
  const AttentionShape& shape = spec.shape;
  const size_t query_rows = (family.gate_in_query ? 2 : 1) * shape.query_width();
  const size_t fused_rows = query_rows + 2 * shape.kv_width();
  const size_t turns = family.qkv_by_kv_head ? shape.kv_heads : 1;
  const bool fused = family.query.empty() || parts.has(family.fused_qkv, "weight");
  RowCutter matrices(fused ? parts.matrix(family.fused_qkv, fused_rows, config.width) : Tensor(),
                     turns);
  RowCutter biases(parts.bias(fused && family.qkv_biases, family.fused_qkv, fused_rows).as_column(),
                   turns);
  const auto projection = [&](std::string_view stem, size_t rows, Tensor& matrix, Tensor& bias) {
    matrix = fused ? matrices.next(rows) : parts.matrix(stem, rows, config.width);
    bias = biases.next(rows);
    if (!bias.present()) {
      bias = parts.bias(family.qkv_biases, stem, rows);
    } else if (!family.qkv_by_kv_head) {
      std::swap(bias.rows, bias.columns);  // Fingerprints know it as a row.
    }
  };
  projection(family.query, query_rows, spec.query, spec.query_bias);
  projection(family.key, shape.kv_width(), spec.key, spec.key_bias);
  if (fused || !family.may_lack_values || parts.has(family.value, "weight"))
    projection(family.value, shape.kv_width(), spec.value, spec.value_bias);
  if (!family.gate_in_query) return;
  RowCutter by_head(spec.query, shape.heads);
  spec.query = by_head.next(shape.query_width());
  spec.gate = by_head.next(shape.query_width());
}

// Nothing if the layer has neither stem.
std::optional<RowCutter> find_stack(const ModelConfig& config, const Parts& parts,
                                    std::string_view whole, std::string_view by_head, size_t rows) {
  if (parts.has(whole, "weight")) return RowCutter(parts.table(whole, rows, config.width), 1);
  if (!parts.has(by_head, "weight")) return std::nullopt;
  return RowCutter(parts.table(by_head, rows, config.width), config.delta_net->key_heads);
}

}  // namespace

AttentionSpec assemble_attention(const ModelConfig& config, const Parts& parts, int64_t layer) {
  const Family& family = config.family;
  const bool windowed = config.window.covers(layer);
  const HeadSizes sizes = windowed && config.window_heads
                              ? *config.window_heads
                              : HeadSizes{config.kv_heads, config.head_width};
  const AttentionShape shape{static_cast<size_t>(config.heads), static_cast<size_t>(sizes.kv_heads),
                             static_cast<size_t>(sizes.width)};
  AttentionSpec spec{.shape = shape,
                     .rope_pairs = family.rope_pairs,
                     .normalizes_values = family.normalizes_values};
  take_projections(config, parts, spec);
  spec.output = parts.matrix(family.attention_output, config.width, shape.query_width());
  spec.output_bias = parts.bias(family.output_bias, family.attention_output, config.width);
  spec.query_norm = parts.norm(family.query_norm, shape.head_width);
  spec.key_norm = parts.norm(family.key_norm, shape.head_width);
  spec.sinks = parts.take(family.sinks, {1, shape.heads});
  if (config.score_width) {
    spec.score_factor = static_cast<float>(std::sqrt(shape.head_width / *config.score_width));
  }
  if (config.scores_shrink_by_layer) spec.score_factor /= static_cast<float>(layer + 1);
  if (config.query_growth != 0) {
    spec.growth = {static_cast<float>(config.query_growth),
                   static_cast<uint32_t>(config.rope.original_context)};
  }
  if (windowed) spec.window = std::min<int64_t>(config.window.size, 1 << 30);
  // Model::ropes has the usual one, any for windows, and any that does not turn.
  const size_t ropes = config.window_rope ? 2 : 1;
  spec.rope = !config.rotated.covers(layer) ? ropes : windowed ? ropes - 1 : 0;
  return spec;
}

DeltaNetSpec assemble_delta_net(const ModelConfig& config, const Parts& parts) {
  const DeltaNetNames& names = config.family.delta_net;
  const DeltaNetRule& rule = *config.delta_net;
  const auto narrow = [](int64_t size) { return static_cast<uint32_t>(size); };
  const DeltaNetShape shape{narrow(rule.key_heads), narrow(rule.value_heads),
                            narrow(rule.key_width), narrow(rule.value_width),
                            narrow(rule.taps),      names.heads_cycle};
  DeltaNetSpec spec{.shape = shape, .rates_are_logs = names.rates_are_logs};

  std::optional<RowCutter> inputs = find_stack(
      config, parts, names.qkv_gate, names.qkv_gate_by_head, shape.channels() + shape.values());
  const bool holds_gate = inputs.has_value();
  if (!holds_gate) inputs.emplace(parts.table(names.qkv, shape.channels(), config.width), 1);
  spec.query = inputs->next(shape.keys());
  spec.key = inputs->next(shape.keys());
  spec.value = inputs->next(shape.values());
  spec.gate = holds_gate ? inputs->next(shape.values())
                         : parts.table(names.gate, shape.values(), config.width);

  const size_t heads = shape.value_heads;
  std::optional<RowCutter> both =
      find_stack(config, parts, names.beta_alpha, names.beta_alpha_by_head, 2 * heads);
  spec.beta = both ? both->next(heads) : parts.table(names.beta, heads, config.width);
  spec.alpha = both ? both->next(heads) : parts.table(names.alpha, heads, config.width);

  spec.convolution = parts.table(names.convolution, shape.channels(), shape.taps);
  spec.rates = parts.take(names.rates, {1, heads});
  spec.step_bias = parts.take(names.step_bias, {1, heads});
  // Unlike the other norms, it has no offset.
  spec.norm = {parts.table(names.norm, 1, shape.value_width)};
  spec.output = parts.table(names.output, config.width, shape.values());
  return spec;
}

}  // namespace hearth
