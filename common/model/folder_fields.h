#pragma once

#include <string_view>

#include "common/base/json.h"
#include "common/base/json_field.h"
#include "common/model/architecture.h"

// What the readers of a config.json share. Their defaults are those of transformers' configuration
// classes.
namespace hearth {

// The members of `json`, and from `defaults` those that it does not name. With `null_too`, also
// those that it sets to null.
JsonField with_defaults(const JsonField& json, Json defaults, bool null_too);

// A key that has another name, which comes first.
int64_t either(const JsonField& json, const char* alias, const char* key);

void read_activation(const JsonField& json, const char* key, Activation& activation);
void read_heads(int64_t heads, ModelConfig& config);
void read_sizes(const JsonField& json, ModelConfig& config);  // What Llama's relatives share.
void read_granite_scales(const JsonField& json, ModelConfig& config);
void read_window(const JsonField& json, int64_t fallback, WindowRule& window);
// For each layer that is listed, whether it is of this kind, and not "full_attention".
std::vector<bool> read_layer_types(const JsonField& json,
                                   std::string_view kind = "sliding_attention");

// `json` holds the rotation's own keys, and `outer` those that older files keep beside it.
Rope read_rope(const JsonField& json, const JsonField& outer, double base, ModelConfig& config);
// Those keys, of `parameters` or of the file's `rope_scaling`.
JsonField rope_settings(const JsonField& json, const JsonField& parameters);
Rope read_only_rope(const JsonField& json, ModelConfig& config);

// Each reads the whole of some families' settings.
void read_gemma3(const JsonField& json, ModelConfig& config);
void read_gemma4(const JsonField& json, ModelConfig& config);
void read_mixture(const JsonField& json, ModelConfig& config);
void read_qwen_hybrid(const JsonField& json, ModelConfig& config);
void read_gpt_oss(const JsonField& json, ModelConfig& config);

}  // namespace hearth
