#include <algorithm>
#include <cmath>
#include <optional>

#include "common/base/error.h"
#include "common/model/folder_defaults.h"
#include "common/model/folder_fields.h"

namespace hearth {
namespace {

void read_smollm3(const JsonField& json, ModelConfig& config) {
  json.require("use_sliding_window", false);
  config.rotated.but_every = json.get<int64_t>("no_rope_layer_interval", 4);
  // Despite the name, 1 stands for a layer that has RoPE.
  json["no_rope_layers"].for_each_item(
      [&](const JsonField& entry) { config.rotated.listed.push_back(entry.as<bool>()); });
}

void read_llama(const JsonField& json, ModelConfig& config) {
  const std::string& name = config.architecture;
  read_sizes(json, config);
  read_activation(json, "hidden_act", config.family.activation);
  if (name == "mistral" || name == "ministral" || name == "bamboo") {
    read_window(json, 4096, config.window);
    config.window.listed = read_layer_types(json);
  }
  if (name == "qwen3") config.head_width = json.get<int64_t>("head_dim", 128);
  if (name.starts_with("qwen") && json.get<bool>("use_sliding_window", false)) {
    read_window(json, 4096, config.window);
    config.window.first_layer = json.get<int64_t>("max_window_layers", 28);
    config.window.listed = read_layer_types(json);
  }
  if (name == "phi3") {
    read_window(json, 0, config.window);
    config.norm_epsilon = json.get<double>("rms_norm_eps", 1e-5);
  }
  if (name == "granite") read_granite_scales(json, config);
  if (name == "smollm3") read_smollm3(json, config);
  if (name == "ministral3") {
    read_window(json, 0, config.window);
    config.query_growth =
        rope_settings(json, json["rope_parameters"]).get<double>("llama_4_scaling_beta");
  }
  config.rope = read_only_rope(json, config);
}

int64_t four_times(int64_t width) { return 4 * std::clamp<int64_t>(width, 0, 1 << 30); }

void read_falcon(const JsonField& json, ModelConfig& config) {
  json.require("alibi", false);
  Family& family = config.family;
  family.qkv_biases = family.output_bias = family.ffn_biases = json.get<bool>("bias", false);
  config.layers = json.get<int64_t>("num_hidden_layers");
  config.width = either(json, "n_embed", "hidden_size");
  config.neurons = json.get<int64_t>("ffn_hidden_size", four_times(config.width));
  read_heads(json.get<int64_t>("num_attention_heads"), config);
  const bool newer = json.get<bool>("new_decoder_architecture", false);
  if (newer) config.kv_heads = json.get<int64_t>("num_kv_heads", config.heads);
  if (!newer && json.get<bool>("multi_query", true)) config.kv_heads = 1;
  if (newer) json.require("parallel_attn", true);
  if (!json.get<bool>("parallel_attn", true)) {
    family.wiring = Wiring::kPreNorm;
    family.attention_norm = "input_layernorm";
    family.ffn_norm = "post_attention_layernorm";
  } else if (json.get<int64_t>("num_ln_in_parallel_attn", newer ? 2 : 1) != 2) {
    family.attention_norm = {};
    family.ffn_norm = "input_layernorm";
  }
  config.context_limit = json.get<int64_t>("max_position_embeddings", 2048);
  config.norm_epsilon = json.get<double>("layer_norm_epsilon", 1e-5);
  config.tied_embedding = json.get<bool>("tie_word_embeddings", true);
  read_activation(json, "activation", config.family.activation);
  config.rope = read_only_rope(json, config);
}

void read_gpt2(const JsonField& json, ModelConfig& config) {
  config.layers = either(json, "num_hidden_layers", "n_layer");
  config.width = either(json, "hidden_size", "n_embd");
  config.neurons = json.get<int64_t>("n_inner", four_times(config.width));
  read_heads(either(json, "num_attention_heads", "n_head"), config);
  config.context_limit = either(json, "max_position_embeddings", "n_positions");
  config.norm_epsilon = json.get<double>("layer_norm_epsilon", 1e-5);
  read_activation(json, "activation_function", config.family.activation);
  config.tied_embedding = json.get<bool>("tie_word_embeddings", true);
  if (!json.get<bool>("scale_attn_weights", true)) config.score_width = 1;
  config.scores_shrink_by_layer = json.get<bool>("scale_attn_by_inverse_layer_idx", false);
}

void read_opt(const JsonField& json, ModelConfig& config) {
  config.layers = json.get<int64_t>("num_hidden_layers");
  config.width = json.get<int64_t>("hidden_size");
  config.neurons = json.get<int64_t>("ffn_dim");
  read_heads(json.get<int64_t>("num_attention_heads"), config);
  config.context_limit = json.get<int64_t>("max_position_embeddings", 2048);
  config.norm_epsilon = 1e-5;
  read_activation(json, "activation_function", config.family.activation);
  config.tied_embedding = json.get<bool>("tie_word_embeddings", true);
  Family& family = config.family;
  if (const auto narrow = json.get<int64_t>("word_embed_proj_dim", config.width);
      narrow != config.width) {
    config.embedding_width = narrow;
    family.project_in = "decoder.project_in";
    family.project_out = "decoder.project_out";
  }
  if (!json.get<bool>("do_layer_norm_before", true)) family.wiring = Wiring::kPostNorm;
  if (family.wiring == Wiring::kPostNorm || json.get<bool>("_remove_final_layer_norm", false)) {
    family.output_norm = {};
  }
  family.qkv_biases = family.output_bias = family.ffn_biases = json.get<bool>("enable_bias", true);
  json.require("layer_norm_elementwise_affine", true);
}

void read_family(const JsonField& json, ModelConfig& config) {
  const std::string& name = config.architecture;
  if (name.starts_with("gemma3")) return read_gemma3(json, config);
  if (name == "gemma4_text") return read_gemma4(json, config);
  if (config.family.gate_in_query) return read_qwen_hybrid(json, config);
  if (name == "gpt_oss") return read_gpt_oss(json, config);
  if (name.ends_with("moe") || name == "mixtral") return read_mixture(json, config);
  if (name == "falcon") return read_falcon(json, config);
  if (name == "gpt2") return read_gpt2(json, config);
  name == "opt" ? read_opt(json, config) : read_llama(json, config);
}

// A model that also takes images has its language model's settings in text_config.
std::optional<std::string> nested_type(const JsonField& whole, const std::string& type) {
  if (type == "gemma3") return type;  // Fingerprints know it by that name.
  if (type == "mistral3") return whole["text_config"].get<std::string>("model_type", "mistral");
  if (type == "gemma4" || type == "qwen3_5" || type == "qwen3_5_moe") return type + "_text";
  return std::nullopt;
}

void refuse_other_attention(const JsonField& json, const ModelConfig& config) {
  const bool gemma4 = config.architecture == "gemma4_text";
  json.require("is_causal", true);
  // Between the tokens of an image, it changes nothing for text.
  if (const JsonField both_ways = json["use_bidirectional_attention"];
      !gemma4 || both_ways.json() != "vision")
    json.require("use_bidirectional_attention", false);
  if (!gemma4 && json["per_layer_config"].size() > 0)
    bad_input("{}: per_layer_config is not supported", config.origin);
}

}  // namespace

ModelConfig read_folder_config(const std::filesystem::path& config_json) {
  ModelConfig config{.origin = config_json.string()};
  const JsonField whole = JsonField::read(config_json);
  const auto type = whole.get<std::string>("model_type");
  const std::optional<std::string> nested = nested_type(whole, type);
  const std::string& name = config.architecture = nested.value_or(type);
  config.family = find_family(name, FileFormat::kHuggingFace, config.origin);
  whole["quantization_config"].require<std::string>("quant_method",
                                                    name == "gpt_oss" ? "mxfp4" : "none");
  const JsonField given = nested ? whole["text_config"] : whole;
  Json defaults = default_sizes(name);
  if (given["rope_scaling"].size() > 0) defaults.erase("rope_parameters");
  const JsonField json = with_defaults(given, std::move(defaults), name.starts_with("gemma3"));
  refuse_other_attention(whole, config);
  refuse_other_attention(json, config);
  config.weights_file = whole.get<std::string>("transformers_weights", "");
  read_family(json, config);
  if (nested) config.tied_embedding |= whole.get<bool>("tie_word_embeddings", type == "mistral3");
  config.vocabulary = json.get<int64_t>("vocab_size");
  // Its ReLU is in code that comes with it.
  if (name == "falcon" && !json.find<std::string>("activation") &&
      names_relu_model(config.origin)) {
    bad_input("{} names no activation; for ReluFalcon, add \"activation\": \"relu\"",
              config.origin);
  }
  return config;
}

void check_model_config(const std::filesystem::path& config_json) {
  check_config(read_folder_config(config_json));
}

}  // namespace hearth
