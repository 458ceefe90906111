#include "common/model/architecture.h"

#include <algorithm>
#include <cmath>

#include "common/base/ascii.h"
#include "common/base/error.h"
#include "common/model/parts.h"

namespace hearth {
namespace {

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

}  // namespace

std::string layer_prefix(const ModelConfig& config, int64_t layer) {
  return fmt::format("{}{}.{}.", config.family.root, config.family.layer_prefix, layer);
}

LayerSpec assemble_layer(const ModelConfig& config, const Parts& parts, int64_t number) {
  const Family& family = config.family;
  // In this order, which decides what a file that lacks several tensors is told.
  LayerSpec layer{.wiring = family.wiring};
  layer.norms.mixer = parts.norm(family.attention_norm, config.width);
  if (config.delta_net && config.delta_net->layers.covers(number)) {
    layer.mixer = assemble_delta_net(config, parts);
  } else {
    layer.mixer = assemble_attention(config, parts, number);
  }
  const bool has_experts = config.experts.covers(number);
  layer.norms.ffn = parts.norm(
      has_experts && !family.experts_norm.empty() ? family.experts_norm : family.ffn_norm,
      config.width);
  if (has_experts) {
    layer.feed_forward = assemble_experts(config, parts);
  } else {
    layer.feed_forward = assemble_ffn(config, parts);
  }
  if (parts.has(family.output_scale)) layer.output_scale = parts.take(family.output_scale, {1, 1});
  layer.norms.mixer_output = parts.norm(family.attention_output_norm, config.width);
  layer.norms.ffn_output = parts.norm(family.ffn_output_norm, config.width);
  return layer;
}

bool names_relu_model(std::string_view name) {
  const std::string lower = lower_case(name);
  return std::ranges::any_of(std::array{"relullama", "relufalcon", "prosparse"},
                             [&](const char* model) { return lower.find(model) != lower.npos; });
}

std::optional<int64_t> whole_number(double value) {
  if (!(std::abs(value) < 0x1p63) || value != std::trunc(value)) return std::nullopt;
  return static_cast<int64_t>(value);
}

bool is_of_draft_layer(const ModelConfig& config, std::string_view tensor_name) {
  for (int64_t i = 0; i < std::min<int64_t>(config.draft_layers, 64); ++i) {
    if (tensor_name.starts_with(layer_prefix(config, config.layers + i))) return true;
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
              .logit_cap = static_cast<float>(config.logit_cap),
              .may_have_mtp_head = family.has_mtp};
  if (config.window_rope) model.ropes.push_back(*config.window_rope);
  if (config.rotated.but_every != 0 || !config.rotated.listed.empty()) model.ropes.emplace_back();
  for (Rope& rope : model.ropes) rope.head_width = config.head_width;
  if (config.window_heads) model.ropes[1].head_width = config.window_heads->width;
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
    model.layers.push_back(assemble_layer(
        config, Parts(config, take_and_list, has, layer_prefix(config, layer)), layer));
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
