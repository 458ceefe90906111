#include <algorithm>
#include <charconv>

#include "common/base/error.h"
#include "common/model/folder_fields.h"

namespace hearth {
namespace {

// Older files give the heads of the layers with no window, and newer ones list those layers.
HeadSizes read_global_heads(const JsonField& json, const ModelConfig& config) {
  const HeadSizes usual{config.kv_heads, config.head_width};
  const JsonField each = json["per_layer_config"];
  if (!each.present()) {
    return {config.family.may_lack_values
                ? json.get<int64_t>("num_global_key_value_heads", usual.kv_heads)
                : usual.kv_heads,
            json.get<int64_t>("global_head_dim", 512)};
  }
  const std::vector<bool>& windowed = config.window.listed;
  std::vector<HeadSizes> sizes(windowed.size(), usual);
  each.for_each_member([&](const std::string& key, const JsonField& layer) {
    size_t number = SIZE_MAX;
    std::from_chars(key.data(), key.data() + key.size(), number);
    if (number >= sizes.size()) layer.reject("names no layer");
    layer.for_each_member([](const std::string& name, const JsonField& value) {
      if (name != "head_dim" && name != "num_key_value_heads") value.unsupported();
    });
    sizes[number] = {layer.get<int64_t>("num_key_value_heads", usual.kv_heads),
                     layer.get<int64_t>("head_dim", usual.width)};
  });
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] != (windowed[i] ? usual : sizes.back()))
      each.reject("gives layers of one kind different heads");
  }
  return sizes.back();
}

}  // namespace

void read_gemma3(const JsonField& json, ModelConfig& config) {
  read_sizes(json, config);
  read_activation(json, "hidden_activation", config.family.activation);
  config.score_width = json.get<double>("query_pre_attn_scalar", 256);
  read_window(json, 4096, config.window);
  config.window.full_every = json.get<int64_t>("sliding_window_pattern", 6);
  config.window.listed = read_layer_types(json);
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

void read_gemma4(const JsonField& json, ModelConfig& config) {
  if (json.get<int64_t>("hidden_size_per_layer_input", 0) != 0 ||
      json.get<int64_t>("num_kv_shared_layers", 0) != 0)
    refuse_layer_inputs(config);
  read_sizes(json, config);
  read_activation(json, "hidden_activation", config.family.activation);
  config.family.may_lack_values = json.get<bool>("attention_k_eq_v", false);
  config.score_width = 1;
  config.logit_cap = json.get<double>("final_logit_softcapping", 0);
  read_window(json, 512, config.window);
  std::vector<bool>& windowed = config.window.listed = read_layer_types(json);
  if (windowed.empty()) {
    for (int64_t i = 0; i < std::clamp<int64_t>(config.layers, 1, 1024); ++i)
      windowed.push_back(i % 6 != 5);
  }
  windowed.back() = false;  // As transformers has it.

  const JsonField ropes = json["rope_parameters"];
  config.window_rope = read_rope(ropes["sliding_attention"], json, 1e4, config);
  config.window_heads = {config.kv_heads, config.head_width};
  const HeadSizes global = read_global_heads(json, config);
  config.kv_heads = global.kv_heads;
  config.head_width = global.width;
  config.rope = read_rope(ropes["full_attention"], json, 1e6, config);
  if (!json.get<bool>("enable_moe_block", false)) return;
  config.experts = {json.get<int64_t>("num_experts"), json.get<int64_t>("top_k_experts"),
                    either(json, "expert_intermediate_size", "moe_intermediate_size"),
                    config.neurons};
}

}  // namespace hearth
