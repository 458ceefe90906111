#include "common/model/gguf_config.h"

#include <algorithm>
#include <cmath>
#include <optional>

// The defaults in this file are llama.cpp's.
namespace hearth {
namespace {

constexpr std::string_view kKvHeads = "attention.head_count_kv";

// The keys that start with the architecture's name.
class ModelKeys {
 public:
  ModelKeys(const Gguf& gguf, const ModelConfig& config) : gguf_(gguf), config_(config) {}

  template <typename T>
  T get(std::string_view name) const {
    const std::optional<T> value = converted<T>(name);
    return value ? *value : gguf_.get<T>(key(name));
  }

  template <typename T>
  T get(std::string_view name, const T& fallback) const {
    const std::optional<T> value = converted<T>(name);
    return value ? *value : gguf_.get_or<T>(key(name), fallback);
  }

  // Null if it is absent or not a list of integers.
  const std::vector<int64_t>* list(std::string_view name) const {
    const auto found = gguf_.metadata.find(key(name));
    return found == gguf_.metadata.end() ? nullptr
                                         : std::get_if<std::vector<int64_t>>(&found->second);
  }

  template <typename T>
  void require(std::string_view name, T expected) const {
    const T value = get(name, expected);
    if (value != expected)
      bad_input("{}: {} = {} is not supported", config_.origin, key(name), value);
  }

 private:
  // A number that is stored as the other kind of number, or once for each layer.
  template <typename T>
  std::optional<T> converted(std::string_view name) const {
    const auto found = gguf_.metadata.find(key(name));
    if (found == gguf_.metadata.end()) return std::nullopt;
    if constexpr (std::is_same_v<T, double>) {
      if (const auto* whole = std::get_if<int64_t>(&found->second)) return static_cast<T>(*whole);
    } else if constexpr (std::is_same_v<T, int64_t>) {
      if (const auto* real = std::get_if<double>(&found->second)) return whole_number(*real);
      if (const std::vector<int64_t>* each = list(name); each != nullptr && !each->empty()) {
        if (std::ranges::count(*each, each->front()) == std::ssize(*each)) return each->front();
        bad_input("{}: {} differs between layers, which is not supported", config_.origin,
                  key(name));
      }
    }
    return std::nullopt;
  }

  std::string key(std::string_view name) const {
    return fmt::format("{}.{}", config_.architecture, name);
  }

  const Gguf& gguf_;
  const ModelConfig& config_;
};

Rope read_rope_keys(const ModelKeys& keys, const ModelConfig& config) {
  Rope rope{.base = keys.get("rope.freq_base", 1e4),
            .width = static_cast<size_t>(keys.get("rope.dimension_count", config.head_width))};
  rope.original_context =
      static_cast<double>(keys.get("rope.scaling.original_context_length", config.context_limit));
  rope.magnitude = keys.get("rope.scaling.attn_factor", 1.0);
  const auto type = keys.get<std::string>("rope.scaling.type", "linear");
  if (type == "none" || type == "longrope") return rope;  // LongRoPE lies in its tensors.
  if (type != "linear" && type != "yarn") {
    bad_input("{}: the RoPE scaling '{:.80}' is not supported", config.origin, type);
  }
  const double factor = keys.get("rope.scaling.factor", keys.get("rope.scale_linear", 0.0));
  rope.factor = factor == 0 ? 1 : factor;
  if (rope.factor != 1) rope.scaling = Rope::Scaling::kLinear;
  if (type == "linear") return rope;
  rope.scaling = Rope::Scaling::kYarn;
  rope.fast_turns = keys.get("rope.scaling.yarn_beta_fast", rope.fast_turns);
  rope.slow_turns = keys.get("rope.scaling.yarn_beta_slow", rope.slow_turns);
  rope.truncate = keys.get("rope.scaling.yarn_truncate", config.architecture != "gpt-oss");
  // Converters store two settings under this key: transformers' magnitude, and a factor below 1
  // that both transformers and llama.cpp ignore.
  const double stated = keys.get("rope.scaling.yarn_attn_factor", 0.0);
  rope.magnitude *= stated >= 1 ? stated : yarn_magnitude(rope.factor);
  constexpr std::string_view kWeight = "rope.scaling.yarn_log_multiplier";
  if (config.architecture != "mistral3") keys.require(kWeight, 0.0);
  if (stated < 1) rope.magnitude /= yarn_magnitude(rope.factor, keys.get(kWeight, 0.0));
  return rope;
}

void read_window_pattern(const ModelKeys& keys, int64_t full_every, WindowRule& window) {
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  if (const std::vector<int64_t>* listed = keys.list(kPattern)) {
    window.listed.assign(listed->begin(), listed->end());
  } else {
    window.full_every = keys.get(kPattern, full_every);
  }
}

void read_gemma_keys(const ModelKeys& keys, ModelConfig& config) {
  read_window_pattern(keys, 6, config.window);
  config.rope.base = keys.get<double>("rope.freq_base");  // The usual default would be wrong.
  const auto turned = keys.get<int64_t>("rope.dimension_count_swa", config.rope.width);
  config.window_rope = Rope{keys.get("rope.freq_base_swa", 1e4), static_cast<size_t>(turned)};
  config.logit_cap = keys.get("final_logit_softcapping", 0.0);
}

// Its two kinds of layer have heads of their own.
void read_gemma4_keys(const ModelKeys& keys, ModelConfig& config) {
  read_gemma_keys(keys, config);
  config.score_width = 1;
  config.experts.shared_neurons = config.neurons;
  HeadSizes& windowed =
      config.window_heads.emplace(config.kv_heads, keys.get<int64_t>("attention.key_length_swa"));
  keys.require("attention.value_length_swa", windowed.width);
  config.window_rope->width = keys.get("rope.dimension_count_swa", windowed.width);
  const std::vector<int64_t>* each = keys.list(kKvHeads);
  if (each == nullptr) return;
  const std::vector<bool>& kinds = config.window.listed;
  if (each->size() != kinds.size())
    bad_input("{}: {} does not match the kinds of layer", config.origin, kKvHeads);
  const auto of_layer = [&](size_t i) -> int64_t& {
    return kinds[i] ? windowed.kv_heads : config.kv_heads;
  };
  for (size_t i = 0; i < kinds.size(); ++i) of_layer(i) = (*each)[i];
  for (size_t i = 0; i < kinds.size(); ++i) {
    if (of_layer(i) != (*each)[i])
      bad_input("{}: {} differs within a kind of layer", config.origin, kKvHeads);
  }
}

void read_delta_net_keys(const ModelKeys& keys, ModelConfig& config) {
  DeltaNetRule& rule = config.delta_net.emplace();
  rule.key_heads = keys.get<int64_t>("ssm.group_count");
  rule.value_heads = keys.get<int64_t>("ssm.time_step_rank");
  rule.key_width = keys.get<int64_t>("ssm.state_size");
  rule.value_width = keys.get<int64_t>("ssm.inner_size") / std::max<int64_t>(rule.value_heads, 1);
  rule.taps = keys.get<int64_t>("ssm.conv_kernel");
  rule.layers.but_every = keys.get<int64_t>("full_attention_interval", 4);
  if (const std::vector<int64_t>* listed = keys.list("attention.recurrent_layers")) {
    const bool lists_drafts = std::ssize(*listed) == config.layers + config.draft_layers;
    rule.layers.listed.assign(listed->begin(),
                              listed->end() - (lists_drafts ? config.draft_layers : 0));
  }
}

void read_gemma3_keys(const ModelKeys& keys, ModelConfig& config) {
  read_gemma_keys(keys, config);
  // No key says so, but the 27B model scales its scores by another width than its heads'.
  constexpr int64_t kLayersOf27b = 62;
  if (config.layers == kLayersOf27b) {
    const int64_t width = config.width / std::max<int64_t>(config.heads, 1);
    config.score_width = static_cast<double>(width);
  }
}

void read_expert_keys(const ModelKeys& keys, ModelConfig& config) {
  ExpertRule& experts = config.experts;
  experts.count = keys.get<int64_t>("expert_count");
  experts.picks = keys.get<int64_t>("expert_used_count");
  experts.neurons = keys.get("expert_feed_forward_length", config.neurons);
  const auto bounded = [](int64_t value) { return std::clamp<int64_t>(value, -1, 1 << 30); };
  const int64_t shared =
      bounded(keys.get<int64_t>("expert_shared_count", 0)) * bounded(experts.neurons);
  experts.shared_neurons = keys.get("expert_shared_feed_forward_length", shared);
  experts.first_layer = keys.get<int64_t>("leading_dense_block_count", 0);
  // Picking among groups first changes nothing if every group is kept.
  if (const auto groups = keys.get<int64_t>("expert_group_count", 1); groups > 1) {
    keys.require("expert_group_used_count", groups);
  }

  Routing& routing = config.family.routing;
  routing.normalized = keys.get("expert_weights_norm", routing.normalized);
  if (const double scale = keys.get("expert_weights_scale", 0.0); scale != 0)
    routing.scale = static_cast<float>(scale);
  switch (keys.get<int64_t>("expert_gating_func", 0)) {
    case 1: routing.scoring = Routing::Scoring::kSoftmax; break;
    case 2: routing.scoring = Routing::Scoring::kSigmoid; break;
    default: keys.require("expert_gating_func", int64_t{0});
  }
}

// A scale of 0 stands for none.
void read_granite_keys(const ModelKeys& keys, ModelConfig& config) {
  const auto scale = [&](std::string_view name) {
    const double value = keys.get(name, 0.0);
    return value == 0 ? 1 : value;
  };
  config.embedding_scale = scale("embedding_scale");
  config.branch_scale = scale("residual_scale");
  config.logit_divisor = scale("logit_scale");
  if (const double scores = keys.get("attention.scale", 0.0); scores > 0) {
    config.score_width = 1 / (scores * scores);
  }
  keys.require("rope.scaling.finetuned", true);  // In this family, false turns RoPE off.
}

// llama.cpp's converter leaves out Falcon's RoPE base, and in the 11B it is not the usual one.
void restore_falcon_11b(const ModelKeys& keys, ModelConfig& config) {
  if (config.layers != 60 || config.width != 4096) return;
  config.rope.base = keys.get("rope.freq_base", 500042.0);
}

// A GGUF has no key for the activation, so a ReLU model in it would run as another.
void refuse_unmarked_relu(const Gguf& gguf, const ModelConfig& config) {
  if (config.family.activation.is_relu()) return;
  if (!names_relu_model(gguf.tensors.file.filename().native()) &&
      !names_relu_model(gguf.get_or<std::string>("general.name", "")))
    return;
  bad_input(
      "{} is named after a ReLU model, but a plain GGUF cannot say so; use its "
      ".powerinfer.gguf or its Hugging Face folder",
      config.origin);
}

// Such weights are right only for activations that are rotated to match.
void refuse_rotated_weights(const Gguf& gguf) {
  for (const auto& [key, value] : gguf.metadata) {
    if (!key.starts_with("prism.hadamard.")) continue;
    bad_input("{}: weights with a Hadamard rotation folded in ({:.80}) are not supported",
              gguf.tensors.file.string(), key);
  }
}

// llama.cpp ignores these keys in the architectures here, so such a model runs right in neither.
void refuse_other_scores(const ModelKeys& keys, const ModelConfig& config) {
  keys.require("attention.max_alibi_bias", 0.0);
  keys.require("attention.clamp_kqv", 0.0);
  const double scale = keys.get("attention.scale", 0.0);
  const double width = config.score_width.value_or(config.head_width);
  if (!(std::abs(scale * std::sqrt(width) - 1) < 1e-6)) keys.require("attention.scale", 0.0);
  // Gemma 3's first files name a cap on scores, which it was not trained with.
  if (config.architecture == "gemma3") return;
  keys.require("attn_logit_softcapping", 0.0);
  if (config.architecture != "gemma4") keys.require("final_logit_softcapping", 0.0);
}

void read_family_keys(const ModelKeys& keys, ModelConfig& config) {
  const std::string& name = config.architecture;
  if (name.starts_with("gemma") || name == "phi3" || name == "gpt-oss") {
    config.window.size = keys.get<int64_t>("attention.sliding_window", 0);
  }
  if (name == "falcon") restore_falcon_11b(keys, config);
  if (name == "gemma3") read_gemma3_keys(keys, config);
  if (name == "gemma4") read_gemma4_keys(keys, config);
  if (name == "gpt-oss") read_window_pattern(keys, 2, config.window);
  if (name == "smollm3") config.rotated.but_every = 4;  // No key says so.
  if (name == "mistral3") config.query_growth = keys.get("attention.temperature_scale", 0.0);
  if (name.starts_with("granite")) read_granite_keys(keys, config);
  if (!config.family.delta_net.output.empty()) read_delta_net_keys(keys, config);
}

}  // namespace

ModelConfig read_gguf_config(const Gguf& gguf) {
  ModelConfig config{.origin = gguf.tensors.file.string(),
                     .architecture = gguf.get<std::string>("general.architecture")};
  const std::string& name = config.architecture;
  config.family = find_family(name, gguf.powerinfer ? FileFormat::kPowerInfer : FileFormat::kGguf,
                              config.origin);
  const ModelKeys keys(gguf, config);
  const bool gemma4 = name == "gemma4";
  if (gemma4 && (keys.get<int64_t>("embedding_length_per_layer_input", 0) != 0 ||
                 keys.get<int64_t>("attention.shared_kv_layers", 0) != 0)) {
    refuse_layer_inputs(config);
  }
  config.layers = keys.get<int64_t>("block_count");
  if (config.family.has_mtp) {
    config.draft_layers =
        std::clamp<int64_t>(keys.get<int64_t>("nextn_predict_layers", 0), 0, 1024);
    config.layers = std::max<int64_t>(config.layers, config.draft_layers) - config.draft_layers;
  } else {
    keys.require("nextn_predict_layers", int64_t{0});
  }
  config.width = keys.get<int64_t>("embedding_length");
  constexpr std::string_view kNeurons = "feed_forward_length";
  config.neurons =
      name == "qwen35moe" ? keys.get<int64_t>(kNeurons, 0) : keys.get<int64_t>(kNeurons);
  // Mixtral's files say that they are Llama's.
  const bool may_have_experts =
      !gguf.powerinfer && (name == "llama" || name == "granite" || gemma4);
  const bool has_experts = name.ends_with("moe") || name == "qwen3next" || name == "gpt-oss";
  if (has_experts || (may_have_experts && keys.get<int64_t>("expert_count", 0) != 0)) {
    read_expert_keys(keys, config);
  } else {
    keys.require("expert_count", int64_t{0});
  }
  config.heads = keys.get<int64_t>("attention.head_count");
  config.kv_heads =
      gemma4 && keys.list(kKvHeads) != nullptr ? config.heads : keys.get(kKvHeads, config.heads);
  config.head_width =
      keys.get("attention.key_length", config.width / std::max<int64_t>(config.heads, 1));
  config.context_limit = keys.get<int64_t>("context_length");
  const std::string_view epsilon = config.family.norm_biases ? "attention.layer_norm_epsilon"
                                                             : "attention.layer_norm_rms_epsilon";
  config.norm_epsilon = name == "opt" ? keys.get(epsilon, 1e-5) : keys.get<double>(epsilon);
  config.rope = read_rope_keys(keys, config);
  refuse_rotated_weights(gguf);
  refuse_unmarked_relu(gguf, config);
  read_family_keys(keys, config);
  keys.require("attention.value_length", config.head_width);
  keys.require("attention.causal", true);
  refuse_other_scores(keys, config);
  return config;
}

}  // namespace hearth
