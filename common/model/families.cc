#include "common/model/families.h"

#include <fmt/format.h>

#include <array>

#include "common/base/error.h"

namespace hearth {
namespace {

constexpr std::array<Family, 5> kFamilies = {{
    {.architecture = "llama",
     .format = FileFormat::kGguf,
     .embedding = "token_embd",
     .output_norm = "output_norm",
     .output = "output",
     .layer_prefix = "blk",
     .attention_norm = "attn_norm",
     .query = "attn_q",
     .key = "attn_k",
     .value = "attn_v",
     .attention_output = "attn_output",
     .ffn_norm = "ffn_norm",
     .gate = "ffn_gate",
     .up = "ffn_up",
     .down = "ffn_down",
     .rope_pairs = RopePairs::kAdjacent},  // Converters reorder the query and key rows.
    {.architecture = "llama",
     .format = FileFormat::kHuggingFace,
     .root = "model.",
     .embedding = "embed_tokens",
     .output_norm = "norm",
     .output = "lm_head",
     .layer_prefix = "layers",
     .attention_norm = "input_layernorm",
     .query = "self_attn.q_proj",
     .key = "self_attn.k_proj",
     .value = "self_attn.v_proj",
     .attention_output = "self_attn.o_proj",
     .ffn_norm = "post_attention_layernorm",
     .gate = "mlp.gate_proj",
     .up = "mlp.up_proj",
     .down = "mlp.down_proj",
     .rope_pairs = RopePairs::kHalves},
    {.architecture = "gpt2",
     .format = FileFormat::kGguf,
     .embedding = "token_embd",
     .positions = "position_embd",
     .output_norm = "output_norm",
     .output = "output",
     .layer_prefix = "blk",
     .attention_norm = "attn_norm",
     .fused_qkv = "attn_qkv",
     .attention_output = "attn_output",
     .ffn_norm = "ffn_norm",
     .up = "ffn_up",
     .down = "ffn_down",
     .biases = true},
    {.architecture = "gpt2",
     .format = FileFormat::kHuggingFace,
     .root = "transformer.",
     .embedding = "wte",
     .positions = "wpe",
     .output_norm = "ln_f",
     .output = "lm_head",
     .layer_prefix = "h",
     .attention_norm = "ln_1",
     .fused_qkv = "attn.c_attn",
     .attention_output = "attn.c_proj",
     .ffn_norm = "ln_2",
     .up = "mlp.c_fc",
     .down = "mlp.c_proj",
     .biases = true,
     .transposed = true},
    {.architecture = "opt",
     .format = FileFormat::kHuggingFace,
     .root = "model.",
     .embedding = "decoder.embed_tokens",
     .positions = "decoder.embed_positions",
     .output_norm = "decoder.final_layer_norm",
     .output = "lm_head",
     .layer_prefix = "decoder.layers",
     .attention_norm = "self_attn_layer_norm",
     .query = "self_attn.q_proj",
     .key = "self_attn.k_proj",
     .value = "self_attn.v_proj",
     .attention_output = "self_attn.out_proj",
     .ffn_norm = "final_layer_norm",
     .up = "fc1",
     .down = "fc2",
     .first_position = 2,
     .biases = true},
}};

}  // namespace

const Family& find_family(std::string_view architecture, FileFormat format,
                          std::string_view origin) {
  std::vector<std::string_view> known;
  for (const Family& family : kFamilies) {
    if (family.format != format) continue;
    if (family.architecture == architecture) return family;
    known.push_back(family.architecture);
  }
  bad_input("{}: the architecture '{:.80}' is not supported; Hearth runs {}", origin, architecture,
            fmt::join(known, ", "));
}

}  // namespace hearth
