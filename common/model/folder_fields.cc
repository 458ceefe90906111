#include "common/model/folder_fields.h"

#include <algorithm>
#include <cmath>

#include "common/base/error.h"

namespace hearth {
namespace {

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

// Nothing for the families that turn the whole head, whatever partial_rotary_factor says.
std::optional<double> usual_rotary_share(const ModelConfig& config) {
  if (config.family.gate_in_query) return 0.25;
  if (config.architecture == "glm4_moe") return 0.5;
  return config.architecture == "phi3" ? std::optional(1.0) : std::nullopt;
}

// Every pair lies as in a whole rotation, and only the first ones turn.
void read_proportional(const JsonField& json, Rope& rope) {
  const double turning =
      json.get<double>("partial_rotary_factor", 1) * static_cast<double>(rope.width) / 2;
  for (size_t pair = 1; pair <= std::min(rope.width, AttentionShape::kMaxHeadWidth) / 2; ++pair)
    rope.divisors.push_back(static_cast<double>(pair) <= turning ? 1 : Rope::kStill);
  rope.factor = json.get<double>("factor", 1);
  if (rope.factor != 1) rope.scaling = Rope::Scaling::kLinear;
}

}  // namespace

int64_t either(const JsonField& json, const char* alias, const char* key) {
  return json.get<int64_t>(json.find<int64_t>(alias) ? alias : key);
}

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

Rope read_rope(const JsonField& json, const JsonField& outer, double base, ModelConfig& config) {
  const bool phi3 = config.architecture == "phi3";
  const std::string type = rope_type(json);
  constexpr const char* kShare = "partial_rotary_factor";
  const std::optional<double> usual_share = usual_rotary_share(config);
  const double share =
      usual_share ? json.get<double>(kShare, outer.get<double>(kShare, usual_share)) : 1;
  const double width = share * config.head_width;
  Rope rope{.base = json.get<double>("rope_theta", base),
            .width = width > 0 ? static_cast<size_t>(std::min(width, 1e9)) : 0};
  config.dynamic_rope |= type == "dynamic";
  if (type == "default" || type == "dynamic") return rope;
  if (type == "proportional") {
    read_proportional(json, rope);
    return rope;
  }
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

std::vector<bool> read_layer_types(const JsonField& json, std::string_view kind) {
  std::vector<bool> listed;
  for (const std::string& type :
       json.get<std::vector<std::string>>("layer_types", std::vector<std::string>())) {
    if (type != kind && type != "full_attention") {
      bad_input("{}: the layer type '{:.80}' is not supported", json.file_name(), type);
    }
    listed.push_back(type == kind);
  }
  return listed;
}

void read_heads(int64_t heads, ModelConfig& config) {
  config.heads = config.kv_heads = heads;
  config.head_width = config.width / std::max<int64_t>(config.heads, 1);
}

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
  if (config.architecture == "llama" || config.architecture == "granite" ||
      config.architecture == "smollm3")
    json.require("mlp_bias", false);
}

void read_granite_scales(const JsonField& json, ModelConfig& config) {
  config.embedding_scale = json.get<double>("embedding_multiplier", 1);
  config.branch_scale = json.get<double>("residual_multiplier", 1);
  config.logit_divisor = json.get<double>("logits_scaling", 1);
  const auto scores = json.get<double>("attention_multiplier", 1);
  config.score_width = 1 / (scores * std::abs(scores));
}

}  // namespace hearth
