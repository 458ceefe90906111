#include <algorithm>

#include "common/model/folder_fields.h"

namespace hearth {
namespace {

void read_dense_layers(const JsonField& json, ExpertRule& experts) {
  experts.every = json.get<int64_t>("decoder_sparse_step", 1);
  json["mlp_only_layers"].for_each_item(
      [&](const JsonField& layer) { experts.dense.push_back(layer.as<int64_t>()); });
}

void read_qwen_experts(const JsonField& json, ModelConfig& config) {
  ExpertRule& experts = config.experts;
  experts.count = either(json, "num_local_experts", "num_experts");
  read_dense_layers(json, experts);
  if (config.architecture == "qwen2_moe") {
    experts.shared_neurons = json.get<int64_t>("shared_expert_intermediate_size", 5632);
    json.require("use_sliding_window", false);
  } else if (json.get<bool>("use_sliding_window", false)) {
    read_window(json, 4096, config.window);
  }
}

void read_glm_experts(const JsonField& json, ModelConfig& config) {
  ExpertRule& experts = config.experts;
  experts.count = either(json, "num_local_experts", "n_routed_experts");
  experts.first_layer = json.get<int64_t>("first_k_dense_replace", 1);
  const auto bounded = [](int64_t value) { return std::clamp<int64_t>(value, -1, 1 << 30); };
  experts.shared_neurons =
      bounded(json.get<int64_t>("n_shared_experts", 1)) * bounded(experts.neurons);
  config.family.routing.scale = json.get<float>("routed_scaling_factor", 1);
  // Picking among groups first changes nothing if every group is kept.
  if (json.get<int64_t>("n_group", 1) != json.get<int64_t>("topk_group", 1))
    json["n_group"].unsupported();
  config.draft_layers = either(json, "num_nextn_predict_layers", "num_mtp_layers");
  if (!json.get<bool>("use_qk_norm", false)) config.family.query_norm = config.family.key_norm = {};
}

}  // namespace

void read_mixture(const JsonField& json, ModelConfig& config) {
  const std::string& name = config.architecture;
  read_sizes(json, config);
  read_activation(json, "hidden_act", config.family.activation);
  config.rope = read_only_rope(json, config);
  config.experts.picks = json.get<int64_t>("num_experts_per_tok");
  if (name == "mixtral" || name == "granitemoe") {
    config.experts.count = json.get<int64_t>("num_local_experts", 8);
    config.experts.neurons = config.neurons;
    return name == "mixtral" ? read_window(json, 0, config.window)
                             : read_granite_scales(json, config);
  }
  config.experts.neurons = json.get<int64_t>("moe_intermediate_size");
  config.family.routing.normalized = json.get<bool>("norm_topk_prob", name == "glm4_moe");
  name == "glm4_moe" ? read_glm_experts(json, config) : read_qwen_experts(json, config);
}

void read_qwen_hybrid(const JsonField& json, ModelConfig& config) {
  json.require("attention_bias", false);
  json.require<std::string>("hidden_act", "silu");
  read_sizes(json, config);
  config.rope = read_only_rope(json, config);
  config.delta_net = {json.get<int64_t>("linear_num_key_heads", 16),
                      json.get<int64_t>("linear_num_value_heads", 32),
                      json.get<int64_t>("linear_key_head_dim", 128),
                      json.get<int64_t>("linear_value_head_dim", 128),
                      json.get<int64_t>("linear_conv_kernel_dim", 4),
                      {json.get<int64_t>("full_attention_interval", 4),
                       read_layer_types(json, "linear_attention")}};
  if (config.architecture == "qwen3_5_text") return;
  config.experts = {json.get<int64_t>("num_experts"), json.get<int64_t>("num_experts_per_tok"),
                    json.get<int64_t>("moe_intermediate_size", 512),
                    json.get<int64_t>("shared_expert_intermediate_size", 512)};
  if (config.architecture != "qwen3_next") return;
  config.family.routing.normalized = json.get<bool>("norm_topk_prob", true);
  read_dense_layers(json, config.experts);
}

void read_gpt_oss(const JsonField& json, ModelConfig& config) {
  json.require("swiglu_limit", kClampLimit);
  json.require("swiglu_alpha", kClampedSlope);
  read_sizes(json, config);
  config.rope = read_only_rope(json, config);
  config.experts = {either(json, "num_experts", "num_local_experts"),
                    json.get<int64_t>("num_experts_per_tok"), config.neurons};
  read_window(json, 128, config.window);
  config.window.full_every = 2;
  config.window.listed = read_layer_types(json);
}

}  // namespace hearth
