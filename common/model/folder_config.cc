#include <algorithm>
#include <cmath>
#include <optional>

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/json_field.h"
#include "common/model/architecture.h"
#include "common/model/folder_defaults.h"

// The defaults in this file are those of transformers' configuration classes.
namespace hearth {
namespace {

// The members of `json`, and from `defaults` those that it does not name. With `null_too`, also
// those that it sets to null.
JsonField with_defaults(const JsonField& json, Json defaults, bool null_too) {
  json.for_each_member([&](const std::string& key, const JsonField& value) {
    if (value.present() || !null_too || !defaults.contains(key)) defaults[key] = value.json();
  });
  return JsonField::of_file(std::move(defaults), json.file_name());
}

void read_activation(const JsonField& json, const char* key, Activation& activation) {
  const std::optional<std::string> name = json.find<std::string>(key);
  if (!name) return;
  if (name == "silu" || name == "swish") {
    activation.curve = Activation::kSilu;
  } else if (name == "relu" || name == "fatrelu") {
    activation.curve = Activation::kRelu;
    if (name == "fatrelu") activation.threshold = json.get<float>("hidden_act_param");
  } else if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast" ||
             name == "gelu_python_tanh" || name == "gelu_accurate") {
    activation.curve = Activation::kGeluTanh;
  } else if (name == "gelu" || name == "gelu_python") {
    activation.curve = Activation::kGelu;
  } else {
    bad_input("{}: the activation '{:.80}' is not supported", json.file_name(), *name);
  }
  // The worker protocol has dReLU alone.
  if (activation.on_both) json.require<std::string>(key, "relu");
}

void read_yarn(const JsonField& json, Rope& rope) {
  rope.scaling = Rope::Scaling::kYarn;
  if (const auto turns = json.get<double>("beta_fast", 0); turns != 0) rope.fast_turns = turns;
  if (const auto turns = json.get<double>("beta_slow", 0); turns != 0) rope.slow_turns = turns;
  rope.truncate = json.get<bool>("truncate", true);
  const auto above = json.get<double>("mscale", 0);
  const auto below = json.get<double>("mscale_all_dim", 0);
  const double usual = above != 0 && below != 0
                           ? yarn_magnitude(rope.factor, above) / yarn_magnitude(rope.factor, below)
                           : yarn_magnitude(rope.factor);
  rope.magnitude = json.get<double>("attention_factor", usual);
}

std::string rope_type(const JsonField& json) {
  return json.get<std::string>("rope_type", json.get<std::string>("type", "default"));
}

// `json` holds the rotation's own keys, and `outer` those that older files keep beside it.
Rope read_rope(const JsonField& json, const JsonField& outer, double base, ModelConfig& config) {
  const bool phi3 = config.architecture == "phi3";
  const std::string type = rope_type(json);
  constexpr const char* kShare = "partial_rotary_factor";
  // The other families turn the whole head, whatever that key says.
  const bool glm = config.architecture == "glm4_moe";
  const double share =
      phi3 || glm ? json.get<double>(kShare, outer.get<double>(kShare, glm ? 0.5 : 1)) : 1;
  const double width = share * config.head_width;
  Rope rope{.base = json.get<double>("rope_theta", base),
            .width = width > 0 ? static_cast<size_t>(std::min(width, 1e9)) : 0};
  config.dynamic_rope |= type == "dynamic";
  if (type == "default" || type == "dynamic") return rope;
  constexpr const char* kOriginal = "original_max_position_embeddings";
  const double original =
      outer.get<double>(kOriginal, json.get<double>(kOriginal, config.context_limit));
  const double stretch = json.get<double>("factor", config.context_limit / original);
  if (type == "linear") {
    rope.scaling = Rope::Scaling::kLinear;
    rope.factor = json.get<double>("factor");
    return rope;
  }
  rope.original_context = original;
  if (type == "llama3") {
    rope.scaling = Rope::Scaling::kLlama3;
    rope.factor = json.get<double>("factor");
    rope.slow_turns = json.get<double>("low_freq_factor");
    rope.fast_turns = json.get<double>("high_freq_factor");
  } else if (type == "longrope" || type == "su" || (type == "yarn" && phi3)) {
    rope.divisors = json.get<std::vector<float>>("short_factor");
    rope.long_divisors = json.get<std::vector<float>>("long_factor");
    const double usual = stretch <= 1 ? 1 : std::sqrt(1 + std::log(stretch) / std::log(original));
    rope.magnitude = json.get<double>("attention_factor", usual);
  } else if (type == "yarn") {
    rope.factor = stretch;
    read_yarn(json, rope);
  } else {
    bad_input("{}: the RoPE scaling '{:.80}' is not supported", json.file_name(), type);
  }
  return rope;
}

// A `rope_scaling` that was added to a newer file replaces its scaling. transformers then falls
// back on a base of 10000, which would ruin a model that was trained with another.
JsonField rope_settings(const JsonField& json, const JsonField& parameters) {
  const JsonField scaling = json["rope_scaling"];
  if (scaling.size() == 0) return parameters;
  Json kept;
  for (const char* key : {"rope_theta", "partial_rotary_factor"})
    kept[key] = parameters[key].json();
  return with_defaults(scaling, std::move(kept), true);
}

Rope read_only_rope(const JsonField& json, ModelConfig& config) {
  return read_rope(rope_settings(json, json["rope_parameters"]), json,
                   json.get<double>("rope_theta", 10000), config);
}

void read_window(const JsonField& json, int64_t fallback, WindowRule& window) {
  window.size =
      json["sliding_window"].is_null() ? 0 : json.get<int64_t>("sliding_window", fallback);
}

void read_layer_types(const JsonField& json, WindowRule& window) {
  for (const std::string& type :
       json.get<std::vector<std::string>>("layer_types", std::vector<std::string>())) {
    if (type != "sliding_attention" && type != "full_attention") {
      bad_input("{}: the layer type '{:.80}' is not supported", json.file_name(), type);
    }
    window.listed.push_back(type == "sliding_attention");
  }
}

void read_heads(int64_t heads, ModelConfig& config) {
  config.heads = config.kv_heads = heads;
  config.head_width = config.width / std::max<int64_t>(config.heads, 1);
}

// What Llama's relatives share.
void read_sizes(const JsonField& json, ModelConfig& config) {
  config.layers = json.get<int64_t>("num_hidden_layers");
  config.width = json.get<int64_t>("hidden_size");
  config.neurons = json.get<int64_t>("intermediate_size");
  read_heads(json.get<int64_t>("num_attention_heads"), config);
  config.kv_heads = json.get<int64_t>("num_key_value_heads", config.heads);
  config.head_width = json.get<int64_t>("head_dim", config.head_width);
  config.context_limit = json.get<int64_t>("max_position_embeddings", 2048);
  config.norm_epsilon = json.get<double>("rms_norm_eps", 1e-6);
  config.tied_embedding = json.get<bool>("tie_word_embeddings", false);
  if (!config.architecture.starts_with("qwen2") && json.get<bool>("attention_bias", false)) {
    config.family.qkv_biases = config.family.output_bias = true;
  }
  if (config.architecture == "llama" || config.architecture == "granite")
    json.require("mlp_bias", false);
}

void read_granite_scales(const JsonField& json, ModelConfig& config) {
  config.embedding_scale = json.get<double>("embedding_multiplier", 1);
  config.branch_scale = json.get<double>("residual_multiplier", 1);
  config.logit_divisor = json.get<double>("logits_scaling", 1);
  const auto scores = json.get<double>("attention_multiplier", 1);
  config.score_width = 1 / (scores * std::abs(scores));
}

void read_llama(const JsonField& json, ModelConfig& config) {
  const std::string& name = config.architecture;
  read_sizes(json, config);
  read_activation(json, "hidden_act", config.family.activation);
  if (name == "mistral" || name == "ministral" || name == "bamboo") {
    read_window(json, 4096, config.window);
    read_layer_types(json, config.window);
  }
  if (name == "qwen3") config.head_width = json.get<int64_t>("head_dim", 128);
  if (name.starts_with("qwen") && json.get<bool>("use_sliding_window", false)) {
    read_window(json, 4096, config.window);
    config.window.first_layer = json.get<int64_t>("max_window_layers", 28);
    read_layer_types(json, config.window);
  }
  if (name == "phi3") {
    read_window(json, 0, config.window);
    config.norm_epsilon = json.get<double>("rms_norm_eps", 1e-5);
  }
  if (name == "granite") read_granite_scales(json, config);
  config.rope = read_only_rope(json, config);
}

// The published files leave out whatever equals a default.
JsonField gemma3_settings(const JsonField& json, bool nested) {
  const Json defaults = {{"vocab_size", 262208},
                         {"hidden_size", 2304},
                         {"intermediate_size", 9216},
                         {"num_hidden_layers", 26},
                         {"num_attention_heads", 8},
                         {"num_key_value_heads", 4},
                         {"head_dim", 256},
                         {"max_position_embeddings", 131072},
                         {"tie_word_embeddings", true}};
  return with_defaults(nested ? json["text_config"] : json, defaults, true);
}

void read_gemma3(const JsonField& json, ModelConfig& config) {
  read_sizes(json, config);
  read_activation(json, "hidden_activation", config.family.activation);
  config.score_width = json.get<double>("query_pre_attn_scalar", 256);
  read_window(json, 4096, config.window);
  config.window.full_every = json.get<int64_t>("sliding_window_pattern", 6);
  read_layer_types(json, config.window);
  const JsonField ropes = json["rope_parameters"];
  config.rope = read_rope(rope_settings(json, ropes["full_attention"]), json,
                          json.get<double>("rope_theta", 1e6), config);
  config.window_rope = read_rope(ropes["sliding_attention"], json,
                                 json.get<double>("rope_local_base_freq", 1e4), config);
  // transformers caps no scores in Gemma 3, and no logits beside a vision tower.
  if (config.architecture == "gemma3_text") {
    config.logit_cap = json.get<double>("final_logit_softcapping", 0);
  }
}

int64_t four_times(int64_t width) { return 4 * std::clamp<int64_t>(width, 0, 1 << 30); }

// A key that has another name, which comes first.
int64_t either(const JsonField& json, const char* alias, const char* key) {
  return json.get<int64_t>(json.find<int64_t>(alias) ? alias : key);
}

void read_qwen_experts(const JsonField& json, ModelConfig& config) {
  ExpertRule& experts = config.experts;
  experts.count = either(json, "num_local_experts", "num_experts");
  experts.every = json.get<int64_t>("decoder_sparse_step", 1);
  json["mlp_only_layers"].for_each_item(
      [&](const JsonField& layer) { experts.dense.push_back(layer.as<int64_t>()); });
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

}  // namespace

ModelConfig read_folder_config(const std::filesystem::path& config_json) {
  ModelConfig config{.origin = config_json.string()};
  const JsonField whole = JsonField::read(config_json);
  const std::string& name = config.architecture = whole.get<std::string>("model_type");
  config.family = find_family(name, FileFormat::kHuggingFace, config.origin);
  whole["quantization_config"].require<std::string>("quant_method", "none");
  const bool gemma = name.starts_with("gemma3");
  const JsonField json = gemma ? gemma3_settings(whole, name == "gemma3")
                               : with_defaults(whole, default_sizes(name), false);
  for (const JsonField* level : {&whole, &json}) {
    level->require("is_causal", true);
    level->require("use_bidirectional_attention", false);
    if ((*level)["per_layer_config"].size() > 0) {
      bad_input("{}: per_layer_config is not supported", config.origin);
    }
  }
  config.weights_file = whole.get<std::string>("transformers_weights", "");
  const bool mixture = name.ends_with("moe") || name == "mixtral";
  const auto read = gemma              ? read_gemma3
                    : mixture          ? read_mixture
                    : name == "falcon" ? read_falcon
                    : name == "gpt2"   ? read_gpt2
                    : name == "opt"    ? read_opt
                                       : read_llama;
  read(json, config);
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
