#include "common/model/families.h"

#include <fmt/format.h>

#include <array>

#include "common/base/error.h"

namespace hearth {
namespace {

constexpr auto kGgufExperts = std::to_array<ExpertNames>({
    {"ffn_gate_inp", "ffn_gate_exps.weight", "ffn_up_exps.weight", "ffn_down_exps.weight"},
    {"ffn_gate_inp", "ffn_gate_up_exps.weight", "", "ffn_down_exps.weight"},
    // As in the first files of Mixtral.
    {"ffn_gate_inp", "ffn_gate.{}.weight", "ffn_up.{}.weight", "ffn_down.{}.weight"},
});

// Each family as it was published, and as transformers 5 holds it.
constexpr auto kFolderExperts = std::to_array<ExpertNames>({
    {"mlp.gate", "mlp.experts.{}.gate_proj.weight", "mlp.experts.{}.up_proj.weight",
     "mlp.experts.{}.down_proj.weight"},
    {"mlp.gate", "mlp.experts.gate_up_proj", "", "mlp.experts.down_proj"},
    {"block_sparse_moe.gate", "block_sparse_moe.experts.{}.w1.weight",
     "block_sparse_moe.experts.{}.w3.weight", "block_sparse_moe.experts.{}.w2.weight"},
    {"block_sparse_moe.router.layer", "block_sparse_moe.input_linear.weight", "",
     "block_sparse_moe.output_linear.weight"},
    {"block_sparse_moe.router", "block_sparse_moe.experts.gate_up_proj", "",
     "block_sparse_moe.experts.down_proj"},
});

constexpr Family gguf_names() {
  return {.embedding = "token_embd",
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
          .experts = kGgufExperts,
          .shared_gate = "ffn_gate_shexp",
          .shared_up = "ffn_up_shexp",
          .shared_down = "ffn_down_shexp"};
}

constexpr Family folder_names() {
  return {.root = "model.",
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
          .experts = kFolderExperts};
}

// Each of these starts from the names above, and changes what its architecture has otherwise.

void llama(Family& family, bool gguf) {
  if (gguf) family.rope_pairs = RopePairs::kAdjacent;  // Converters reorder the rows for that.
}

void bamboo(Family& family, bool gguf) {
  llama(family, gguf);
  family.activation = {Activation::kRelu, 0, true};
}

void qwen2(Family& family, bool /*gguf*/) { family.qkv_biases = true; }

void qwen3(Family& family, bool gguf) {
  family.query_norm = gguf ? "attn_q_norm" : "self_attn.q_norm";
  family.key_norm = gguf ? "attn_k_norm" : "self_attn.k_norm";
}

void qwen2_moe(Family& family, bool gguf) {
  qwen2(family, gguf);
  family.routing.normalized = false;
  family.shared_weight = gguf ? "ffn_gate_inp_shexp" : "mlp.shared_expert_gate";
  if (gguf) return;
  family.shared_gate = "mlp.shared_expert.gate_proj";
  family.shared_up = "mlp.shared_expert.up_proj";
  family.shared_down = "mlp.shared_expert.down_proj";
}

// The larger models alone have the norms of heads.
void glm4_moe(Family& family, bool gguf) {
  qwen3(family, gguf);
  family.routing.scoring = Routing::Scoring::kSigmoid;
  family.selection_bias = gguf ? "exp_probs_b.bias" : "mlp.gate.e_score_correction_bias";
  if (gguf) {
    family.ffn_norm = "post_attention_norm";
    family.routing.normalized = false;
    return;
  }
  family.shared_gate = "mlp.shared_experts.gate_proj";
  family.shared_up = "mlp.shared_experts.up_proj";
  family.shared_down = "mlp.shared_experts.down_proj";
}

void phi3(Family& family, bool gguf) {
  family.fused_qkv = gguf ? "attn_qkv" : "self_attn.qkv_proj";
  family.gate_in_up = true;
  if (gguf) return;
  family.query = {};
  family.up = "mlp.gate_up_proj";
}

void gemma3(Family& family, bool gguf) {
  qwen3(family, gguf);
  family.wiring = Wiring::kSandwich;
  family.activation = Activation::kGeluTanh;
  family.scaled_embedding = true;
  family.attention_output_norm = gguf ? "post_attention_norm" : "post_attention_layernorm";
  family.ffn_output_norm = gguf ? "post_ffw_norm" : "post_feedforward_layernorm";
  if (gguf) return;
  family.ffn_norm = "pre_feedforward_layernorm";
  family.gain_offset = 1;  // Converters add it to the weights.
}

// With two norms. The models with one have other names for it.
void falcon(Family& family, bool gguf) {
  family.wiring = Wiring::kParallel;
  family.activation = Activation::kGelu;
  family.norm_biases = true;
  family.query = family.gate = {};
  family.attention_norm = gguf ? "attn_norm_2" : "ln_attn";
  family.ffn_norm = gguf ? "attn_norm" : "ln_mlp";
  family.fused_qkv = gguf ? "attn_qkv" : "self_attention.query_key_value";
  if (gguf) return;
  family.root = "transformer.";
  family.embedding = "word_embeddings";
  family.output_norm = "ln_f";
  family.layer_prefix = "h";
  family.qkv_by_kv_head = true;
  family.attention_output = "self_attention.dense";
  family.up = "mlp.dense_h_to_4h";
  family.down = "mlp.dense_4h_to_h";
}

void with_learned_positions(Family& family, std::string_view positions, Activation activation) {
  family.positions = positions;
  family.activation = activation;
  family.gate = {};
  family.norm_biases = family.qkv_biases = family.output_bias = family.ffn_biases = true;
}

void gpt2(Family& family, bool gguf) {
  with_learned_positions(family, gguf ? "position_embd" : "wpe", Activation::kGeluTanh);
  family.fused_qkv = gguf ? "attn_qkv" : "attn.c_attn";
  family.query = {};
  if (gguf) return;
  family.root = "transformer.";
  family.embedding = "wte";
  family.output_norm = "ln_f";
  family.layer_prefix = "h";
  family.attention_norm = "ln_1";
  family.attention_output = "attn.c_proj";
  family.ffn_norm = "ln_2";
  family.up = "mlp.c_fc";
  family.down = "mlp.c_proj";
  family.transposed = true;
}

void opt(Family& family, bool gguf) {
  with_learned_positions(family, gguf ? "position_embd" : "decoder.embed_positions",
                         Activation::kRelu);
  family.first_position = 2;
  if (gguf) return;
  family.embedding = "decoder.embed_tokens";
  family.output_norm = "decoder.final_layer_norm";
  family.layer_prefix = "decoder.layers";
  family.attention_norm = "self_attn_layer_norm";
  family.attention_output = "self_attn.out_proj";
  family.ffn_norm = "final_layer_norm";
  family.up = "fc1";
  family.down = "fc2";
}

struct KnownFamily {
  std::string_view architecture;
  void (*describe)(Family& family, bool gguf);
  std::array<bool, 3> formats;  // By FileFormat.
};

constexpr auto kFamilies = std::to_array<KnownFamily>({
    {"llama", llama, {true, true, true}},          {"mistral", llama, {false, false, true}},
    {"ministral", llama, {false, false, true}},    {"sparsellama", llama, {false, false, true}},
    {"bamboo", bamboo, {true, true, true}},        {"granite", llama, {true, false, true}},
    {"granitemoe", llama, {true, false, true}},    {"mixtral", llama, {false, false, true}},
    {"qwen2", qwen2, {true, false, true}},         {"qwen3", qwen3, {true, false, true}},
    {"qwen2moe", qwen2_moe, {true, false, false}}, {"qwen2_moe", qwen2_moe, {false, false, true}},
    {"qwen3moe", qwen3, {true, false, false}},     {"qwen3_moe", qwen3, {false, false, true}},
    {"glm4moe", glm4_moe, {true, false, false}},   {"glm4_moe", glm4_moe, {false, false, true}},
    {"phi3", phi3, {true, false, true}},           {"gemma3", gemma3, {true, false, true}},
    {"gemma3_text", gemma3, {false, false, true}}, {"falcon", falcon, {true, true, true}},
    {"gpt2", gpt2, {true, false, true}},           {"opt", opt, {false, true, true}},
});

}  // namespace

Family find_family(std::string_view architecture, FileFormat format, std::string_view origin) {
  std::vector<std::string_view> names;
  for (const KnownFamily& known : kFamilies) {
    if (!known.formats.at(static_cast<size_t>(format))) continue;
    names.push_back(known.architecture);
    if (known.architecture != architecture) continue;
    const bool gguf = format != FileFormat::kHuggingFace;
    Family family = gguf ? gguf_names() : folder_names();
    known.describe(family, gguf);
    if (format == FileFormat::kPowerInfer) {  // Nothing but its magic says so.
      family.activation.curve = Activation::kRelu;
      family.down = "ffn_down_t";
      family.down_by_neuron = true;
    }
    return family;
  }
  bad_input("{}: the architecture '{:.80}' is not supported; Hearth runs {}", origin, architecture,
            fmt::join(names, ", "));
}

}  // namespace hearth
