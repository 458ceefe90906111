#include <algorithm>
#include <optional>

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/model/architecture.h"

// The defaults in this file are those of transformers' configuration classes.
namespace hearth {
namespace {

// Typed access to an object in config.json, where null means the same as absent.
class ConfigObject {
 public:
  ConfigObject(Json json, std::string origin) : origin_(std::move(origin)) { json_.swap(json); }

  template <typename T>
  T get(const char* key, std::optional<T> fallback = std::nullopt) const {
    const auto found = json_.find(key);
    if (found == json_.end() || found->is_null()) {
      if (!fallback) bad_input("{} lacks the key {}", origin_, key);
      return *fallback;
    }
    if (!holds<T>(*found)) bad_input("{}: key {} has the wrong type", origin_, key);
    return found->get<T>();
  }

  ConfigObject child(const char* key) const {
    return {Json(get<Json::object_t>(key, Json::object_t())), origin_};
  }

  template <typename T>
  void require(const char* key, const T& expected) const {
    const T value = get<T>(key, expected);
    if (value != expected) bad_input("{}: {} = {} is not supported", origin_, key, value);
  }

 private:
  template <typename T>
  static bool holds(const Json& value) {
    if constexpr (std::is_same_v<T, bool>) return value.is_boolean();
    if constexpr (std::is_same_v<T, int64_t>) return value.is_number_integer();
    if constexpr (std::is_same_v<T, double>) return value.is_number();
    if constexpr (std::is_same_v<T, std::string>) return value.is_string();
    return value.is_object();
  }

  Json json_;
  std::string origin_;
};

Activation activation_named(const std::string& name, const std::string& origin) {
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "relu") return Activation::kRelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh") return Activation::kGeluTanh;
  bad_input("{}: the activation '{:.80}' is not supported", origin, name);
}

void read_heads(const ConfigObject& json, const char* key, ModelConfig& config) {
  config.heads = config.kv_heads = json.get<int64_t>(key);
  config.head_width = config.width / std::max<int64_t>(config.heads, 1);
}

void read_llama(const ConfigObject& json, ModelConfig& config) {
  config.layers = json.get<int64_t>("num_hidden_layers");
  config.width = json.get<int64_t>("hidden_size");
  config.neurons = json.get<int64_t>("intermediate_size");
  read_heads(json, "num_attention_heads", config);
  config.kv_heads = json.get<int64_t>("num_key_value_heads", config.heads);
  config.head_width = json.get<int64_t>("head_dim", config.head_width);
  config.context_limit = json.get<int64_t>("max_position_embeddings", 2048);
  config.norm_epsilon = json.get<double>("rms_norm_eps", 1e-6);
  config.rope_base = json.get<double>("rope_theta", 10000);
  config.activation = activation_named(json.get<std::string>("hidden_act", "silu"), config.origin);
  config.tied_embedding = json.get<bool>("tie_word_embeddings", false);
  for (const char* key : {"rope_scaling", "rope_parameters"}) {  // The older and the newer name.
    const ConfigObject rope = json.child(key);
    rope.require<std::string>("rope_type", "default");
    rope.require<std::string>("type", "default");
    rope.require("partial_rotary_factor", 1.0);
    config.rope_base = rope.get<double>("rope_theta", config.rope_base);
  }
  json.require("partial_rotary_factor", 1.0);
  json.require("attention_bias", false);
  json.require("mlp_bias", false);
}

void read_gpt2(const ConfigObject& json, ModelConfig& config) {
  config.layers = json.get<int64_t>("n_layer");
  config.width = json.get<int64_t>("n_embd");
  config.neurons = json.get<int64_t>("n_inner", 4 * std::clamp<int64_t>(config.width, 0, 1 << 30));
  read_heads(json, "n_head", config);
  config.context_limit = json.get<int64_t>("n_positions", 1024);
  config.norm_epsilon = json.get<double>("layer_norm_epsilon", 1e-5);
  config.activation =
      activation_named(json.get<std::string>("activation_function", "gelu_new"), config.origin);
  config.tied_embedding = json.get<bool>("tie_word_embeddings", true);
  json.require("scale_attn_weights", true);
  json.require("scale_attn_by_inverse_layer_idx", false);
  json.require("add_cross_attention", false);
}

void read_opt(const ConfigObject& json, ModelConfig& config) {
  config.layers = json.get<int64_t>("num_hidden_layers");
  config.width = json.get<int64_t>("hidden_size");
  config.neurons = json.get<int64_t>("ffn_dim");
  read_heads(json, "num_attention_heads", config);
  config.context_limit = json.get<int64_t>("max_position_embeddings", 2048);
  config.norm_epsilon = 1e-5;
  config.activation =
      activation_named(json.get<std::string>("activation_function", "relu"), config.origin);
  config.tied_embedding = json.get<bool>("tie_word_embeddings", true);
  json.require("word_embed_proj_dim", config.width);
  json.require("do_layer_norm_before", true);
  json.require("_remove_final_layer_norm", false);
  json.require("enable_bias", true);
  json.require("layer_norm_elementwise_affine", true);
}

}  // namespace

ModelConfig read_folder_config(const std::filesystem::path& config_json) {
  ModelConfig config{.origin = config_json.string(), .format = FileFormat::kHuggingFace};
  const ConfigObject json(read_json_object(config_json), config.origin);
  config.architecture = json.get<std::string>("model_type");
  const std::string_view name =
      find_family(config.architecture, config.format, config.origin).architecture;
  (name == "gpt2" ? read_gpt2 : name == "opt" ? read_opt : read_llama)(json, config);
  config.vocabulary = json.get<int64_t>("vocab_size");
  json.child("quantization_config").require<std::string>("quant_method", "none");
  return config;
}

void check_model_config(const std::filesystem::path& config_json) {
  check_config(read_folder_config(config_json));
}

}  // namespace hearth
