#include "common/model/architecture.h"

#include <algorithm>
#include <cmath>

#include "common/base/ascii.h"
#include "common/base/error.h"
#include "common/model/parts.h"

namespace hearth {
namespace {

Tensor part_of_vector(Tensor vector, size_t first, size_t count) {
  if (!vector.present()) return vector;
  vector.offset += info(vector.type).bytes(first);
  vector.columns = count;
  return vector;
}

Tensor as_column(Tensor vector) {
  std::swap(vector.rows, vector.columns);
  return vector;
}

AttentionSpec assemble_attention(const ModelConfig& config, const Parts& parts) {
  const Family& family = config.family;
  const AttentionShape shape{static_cast<size_t>(config.heads),
                             static_cast<size_t>(config.kv_heads),
                             static_cast<size_t>(config.head_width)};
  AttentionSpec spec{.shape = shape, .rope_pairs = family.rope_pairs};
  const size_t fused_rows = shape.query_width() + 2 * shape.kv_width();
  const bool is_fused = family.query.empty() || parts.has(family.fused_qkv, "weight");
  const Tensor fused =
      is_fused ? parts.matrix(family.fused_qkv, fused_rows, config.width) : Tensor();
  const Tensor fused_bias = parts.bias(is_fused && family.qkv_biases, family.fused_qkv, fused_rows);
  if (fused_bias.present() && !is_float(fused_bias.type)) {
    bad_input("{}: a fused bias must be floats", fused_bias.file.string());
  }
  size_t first = 0;
  const auto projection = [&](std::string_view stem, size_t rows, Tensor& matrix, Tensor& bias) {
    if (!fused.present()) {
      matrix = parts.matrix(stem, rows, config.width);
    } else if (family.qkv_by_kv_head) {
      const size_t turns = shape.kv_heads;
      matrix = fused.periodic_rows(first / turns, rows / turns, fused_rows / turns);
      if (fused_bias.present()) {
        bias = as_column(fused_bias).periodic_rows(first / turns, rows / turns, fused_rows / turns);
      }
    } else {
      matrix = fused.some_rows(first, rows);
      bias = part_of_vector(fused_bias, first, rows);
    }
    if (!fused_bias.present()) bias = parts.bias(family.qkv_biases, stem, rows);
    first += rows;
  };
  projection(family.query, shape.query_width(), spec.query, spec.query_bias);
  projection(family.key, shape.kv_width(), spec.key, spec.key_bias);
  projection(family.value, shape.kv_width(), spec.value, spec.value_bias);
  spec.output = parts.matrix(family.attention_output, config.width, shape.query_width());
  spec.output_bias = parts.bias(family.output_bias, family.attention_output, config.width);
  spec.query_norm = parts.norm(family.query_norm, shape.head_width);
  spec.key_norm = parts.norm(family.key_norm, shape.head_width);
  if (config.score_width) {
    spec.score_factor = static_cast<float>(std::sqrt(shape.head_width / *config.score_width));
  }
  return spec;
}

FfnSpec assemble_ffn(const ModelConfig& config, const Parts& parts) {
  const Family& family = config.family;
  const size_t neurons = config.neurons;
  FfnSpec ffn{.activation = family.activation};
  if (family.gate_in_up) {
    const Tensor both = parts.matrix(family.up, 2 * neurons, config.width);
    ffn.gate = both.some_rows(0, neurons);
    ffn.up = both.some_rows(neurons, neurons);
  } else {
    ffn.gate = parts.matrix(family.gate, neurons, config.width);
    ffn.up = parts.matrix(family.up, neurons, config.width);
  }
  ffn.down = family.down_by_neuron ? parts.table(family.down, neurons, config.width).transposed()
                                   : parts.matrix(family.down, config.width, neurons);
  if (!ffn.down.has_kernels_as_down()) {
    bad_input("{}: {} in {} is not supported; use a file in F16, Q8_0 or Q4_0", config.origin,
              family.down, info(ffn.down.type).name);
  }
  ffn.up_bias = parts.bias(family.ffn_biases && !ffn.gated(), family.up, neurons);
  ffn.down_bias = parts.bias(family.ffn_biases, family.down, config.width);
  return ffn;
}

LayerSpec assemble_layer(const ModelConfig& config, TakeTensor take, HasTensor has,
                         int64_t number) {
  const Family& family = config.family;
  const Parts parts(config, take, has,
                    fmt::format("{}{}.{}.", family.root, family.layer_prefix, number));
  // In this order, which decides what a file that lacks several tensors is told.
  LayerSpec layer{.wiring = family.wiring};
  layer.norms.mixer = parts.norm(family.attention_norm, config.width);
  AttentionSpec attention = assemble_attention(config, parts);
  if (config.scores_shrink_by_layer) attention.score_factor /= static_cast<float>(number + 1);
  if (config.window.covers(number)) {
    attention.window = std::min<int64_t>(config.window.size, 1 << 30);
    attention.rope = config.window_rope ? 1 : 0;
  }
  layer.mixer = std::move(attention);
  layer.norms.ffn = parts.norm(family.ffn_norm, config.width);
  if (config.experts.covers(number)) {
    layer.feed_forward = assemble_experts(config, parts);
  } else {
    layer.feed_forward = assemble_ffn(config, parts);
  }
  layer.norms.mixer_output = parts.norm(family.attention_output_norm, config.width);
  layer.norms.ffn_output = parts.norm(family.ffn_output_norm, config.width);
  return layer;
}

}  // namespace

bool names_relu_model(std::string_view name) {
  const std::string lower = lower_case(name);
  return std::ranges::any_of(std::array{"relullama", "relufalcon", "prosparse"},
                             [&](const char* model) { return lower.find(model) != lower.npos; });
}

std::optional<int64_t> whole_number(double value) {
  if (!(std::abs(value) < 0x1p63) || value != std::trunc(value)) return std::nullopt;
  return static_cast<int64_t>(value);
}

void check_config(const ModelConfig& config) {
  const Family& family = config.family;
  // The upper bounds are far above any real model's, and keep every product of sizes in range.
  const auto check = [&](std::string_view what, int64_t value, int64_t most, int64_t step = 1) {
    if (value < 1 || value > most) {
      bad_input("{}: the {} is {}, outside 1 to {}", config.origin, what, value, most);
    }
    if (value % step != 0) {
      bad_input("{}: the {} is {}; only multiples of {} are supported", config.origin, what, value,
                step);
    }
  };
  check("layer count", config.layers, 1024);
  check("embedding width", config.width, 1 << 16, kGroup);
  const ExpertRule& experts = config.experts;
  if (experts.count != 0) {
    check("expert count", experts.count, Routing::kMaxExperts);
    check("count of experts for each token", experts.picks,
          std::min<int64_t>(experts.count, Routing::kMaxPicks));
    check("width of an expert", experts.neurons, 1 << 20, kGroup);
    if (experts.shared_neurons != 0)
      check("width of the shared expert", experts.shared_neurons, 1 << 20, kGroup);
    check("distance between layers of experts", experts.every, 1024);
    if (!(std::abs(family.routing.scale) <= 1e4) || family.activation.on_both) {
      bad_input("{}: the scale or the activation of its experts is not usable", config.origin);
    }
  }
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    if (!experts.covers(layer)) check("feed-forward width", config.neurons, 1 << 20, kGroup);
  }
  check("KV head count", config.kv_heads, 1024);
  check("head count", config.heads, 1024, config.kv_heads);
  check("head width", config.head_width, AttentionShape::kMaxHeadWidth,
        family.query_norm.empty() ? 2 : 4);
  check("width of all heads", config.heads * config.head_width, 1 << 16, kGroup);
  check("vocabulary size", config.vocabulary, 1 << 22);
  check("context length", config.context_limit, 1 << 30);
  if (!(config.norm_epsilon >= 0 && config.norm_epsilon < 1)) {
    bad_input("{}: the norm epsilon is {}, outside 0 to 1", config.origin, config.norm_epsilon);
  }
  if (config.embedding_width)
    check("word embedding width", *config.embedding_width, 1 << 16, kGroup);
  if (config.score_width && !(*config.score_width >= 1e-3 && *config.score_width <= 1e9)) {
    bad_input("{}: the scale of attention scores is not usable", config.origin);
  }
  if (!(std::abs(family.activation.threshold) <= 1e9)) {
    bad_input("{}: the activation's threshold is not usable", config.origin);
  }
  if (!(config.logit_cap == 0 || (config.logit_cap >= 1e-3 && config.logit_cap <= 1e9))) {
    bad_input("{}: the cap on logits is {}, which is not usable", config.origin, config.logit_cap);
  }
  for (const double scale : {config.embedding_scale, config.branch_scale, config.logit_divisor}) {
    if (scale >= 1e-4 && scale <= 1e4) continue;
    bad_input("{}: a scale of the embedding, residual or logits is {}, which is not usable",
              config.origin, scale);
  }
  const WindowRule& window = config.window;
  if (window.size != 0) check("sliding window", window.size, INT64_MAX);
  if (window.full_every != 0) check("sliding window pattern", window.full_every, 1 << 30);
  if (!window.listed.empty() && std::ssize(window.listed) != config.layers) {
    bad_input("{}: it gives the types of {} layers, but has {}", config.origin,
              window.listed.size(), config.layers);
  }
  if (family.positions.empty()) config.rope.check(config.origin, config.head_width);
  if (config.window_rope) config.window_rope->check(config.origin, config.head_width);
}

bool is_of_draft_layer(const ModelConfig& config, std::string_view tensor_name) {
  const Family& family = config.family;
  for (int64_t i = 0; i < std::min<int64_t>(config.draft_layers, 64); ++i) {
    if (tensor_name.starts_with(
            fmt::format("{}{}.{}.", family.root, family.layer_prefix, config.layers + i)))
      return true;
  }
  return false;
}

Model assemble_model(const ModelConfig& config, TakeTensor take, HasTensor has) {
  check_config(config);
  const Family& family = config.family;
  std::vector<Tensor> stored;
  const auto take_and_list = [&](const std::string& name, TensorShape shape) {
    return stored.emplace_back(take(name, shape));
  };
  const Parts parts(config, take_and_list, has, family.root);
  const size_t width = config.width;
  const size_t narrow = config.embedding_width.value_or(config.width);
  Model model{.architecture = config.architecture,
              .width = width,
              .vocabulary = static_cast<size_t>(config.vocabulary),
              .context_limit = static_cast<size_t>(config.context_limit),
              .dynamic_rope = config.dynamic_rope,
              .ropes = {family.positions.empty() ? config.rope : Rope()},
              .embedding = parts.table(family.embedding, config.vocabulary, narrow),
              .project_in = parts.table(family.project_in, width, narrow),
              .project_out = parts.table(family.project_out, narrow, width),
              .logit_divisor = static_cast<float>(config.logit_divisor),
              .logit_cap = static_cast<float>(config.logit_cap)};
  if (config.window_rope) model.ropes.push_back(*config.window_rope);
  for (Rope& rope : model.ropes) rope.head_width = config.head_width;
  // Only norms read the residual, so shrinking every branch is the same as enlarging the embedding,
  // and the norms' epsilon with it.
  model.embedding_scale = static_cast<float>(config.embedding_scale / config.branch_scale);
  model.norm_epsilon = static_cast<float>(config.norm_epsilon / std::pow(config.branch_scale, 2));
  if (family.scaled_embedding) model.embedding_scale = std::sqrt(static_cast<float>(width));
  if (!family.positions.empty()) {
    model.positions =
        parts.table(family.positions, family.first_position + model.context_limit, width)
            .some_rows(family.first_position, model.context_limit);
  }
  // Qwen's instructions for YaRN leave the stated limit as it was.
  if (model.ropes[0].scaling == Rope::Scaling::kYarn) {
    const double stretched = std::min(config.rope.original_context * config.rope.factor, 0x1p30);
    model.context_limit = std::max(model.context_limit, static_cast<size_t>(stretched));
  }
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    model.layers.push_back(assemble_layer(config, take_and_list, has, layer));
  }
  model.output_norm = parts.norm(family.output_norm, width);
  const Parts head(config, take_and_list, has, "");
  if (!config.tied_embedding) model.output = head.table(family.output, model.vocabulary, narrow);
  model.output_bias = head.bias(family.head_bias, family.output, model.vocabulary);
  // The row of a token that was never initialized fails only the requests that hold that token.
  model.embedding.may_have_unset_rows = !config.tied_embedding;
  model.stored = std::move(stored);
  return model;
}

}  // namespace hearth
