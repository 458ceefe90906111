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

constexpr auto kGptOssGgufExperts = std::to_array<ExpertNames>({
    {"ffn_gate_inp", "ffn_gate_exps.weight", "ffn_up_exps.weight", "ffn_down_exps.weight", false,
     false, "ffn_gate_exps.bias", "ffn_up_exps.bias", "ffn_down_exps.bias"},
});

// In floats, and in MXFP4.
constexpr auto kGptOssFolderExperts = std::to_array<ExpertNames>({
    {"mlp.router", "mlp.experts.gate_up_proj", "", "mlp.experts.down_proj", true, true,
     "mlp.experts.gate_up_proj_bias", "", "mlp.experts.down_proj_bias"},
    {"mlp.router", "mlp.experts.gate_up_proj_blocks", "", "mlp.experts.down_proj_blocks", true,
     false, "mlp.experts.gate_up_proj_bias", "", "mlp.experts.down_proj_bias"},
});

constexpr auto kGemmaFolderExperts = std::to_array<ExpertNames>({
    {"router.proj", "experts.gate_up_proj", "", "experts.down_proj"},
});

constexpr DeltaNetNames kGgufDeltaNet = {.qkv = "attn_qkv",
                                         .gate = "attn_gate",
                                         .qkv_gate = "attn_qkv_gate",
                                         .qkv_gate_by_head = "ssm_in",
                                         .beta = "ssm_beta",
                                         .alpha = "ssm_alpha",
                                         .beta_alpha = "ssm_beta_alpha",
                                         .beta_alpha_by_head = "ssm_ba",
                                         .convolution = "ssm_conv1d",
                                         .norm = "ssm_norm",
                                         .output = "ssm_out",
                                         .rates = "ssm_a",
                                         .step_bias = "ssm_dt.bias"};

constexpr DeltaNetNames kFolderDeltaNet = {.qkv = "linear_attn.in_proj_qkv",
                                           .gate = "linear_attn.in_proj_z",
                                           .qkv_gate_by_head = "linear_attn.in_proj_qkvz",
                                           .beta = "linear_attn.in_proj_b",
                                           .alpha = "linear_attn.in_proj_a",
                                           .beta_alpha_by_head = "linear_attn.in_proj_ba",
                                           .convolution = "linear_attn.conv1d",
                                           .norm = "linear_attn.norm",
                                           .output = "linear_attn.out_proj",
                                           .rates = "linear_attn.A_log",
                                           .step_bias = "linear_attn.dt_bias",
                                           .rates_are_logs = true};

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

void qwen3_next(Family& family, bool gguf) {
  qwen2_moe(family, gguf);
  qwen3(family, gguf);
  family.qkv_biases = false;
  family.routing.normalized = family.gate_in_query = family.has_mtp = true;
  family.delta_net = gguf ? kGgufDeltaNet : kFolderDeltaNet;
  if (gguf) family.ffn_norm = "post_attention_norm";
  family.gain_offset = gguf ? 0 : 1;  // Converters add it to the weights.
}

void qwen3_5(Family& family, bool gguf) {
  qwen3_next(family, gguf);
  family.delta_net.heads_cycle = gguf;  // Converters reorder the value heads for that.
}

void gpt_oss(Family& family, bool gguf) {
  family.activation = Activation::kClampedSilu;
  family.qkv_biases = family.output_bias = family.router_bias = true;
  family.sinks = gguf ? "attn_sinks.weight" : "self_attn.sinks";
  family.experts = gguf ? std::span<const ExpertNames>(kGptOssGgufExperts) : kGptOssFolderExperts;
  if (gguf) family.ffn_norm = "post_attention_norm";
}

// The larger models alone have the norms of heads.
void glm4_moe(Family& family, bool gguf) {
  qwen3(family, gguf);
  family.routing.scoring = Routing::Scoring::kSigmoid;
  family.has_mtp = true;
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

void gemma4(Family& family, bool gguf) {
  gemma3(family, gguf);
  family.gain_offset = 0;
  family.normalizes_values = family.may_lack_values = true;
  family.output_scale = gguf ? "layer_output_scale.weight" : "layer_scalar";
  family.shared_gate = family.gate;
  family.shared_up = family.up;
  family.shared_down = family.down;
  family.experts_norm = gguf ? "pre_ffw_norm_2" : "pre_feedforward_layernorm_2";
  family.shared_output_norm = gguf ? "post_ffw_norm_1" : "post_feedforward_layernorm_1";
  family.experts_output_norm = gguf ? "post_ffw_norm_2" : "post_feedforward_layernorm_2";
  family.router_gain = gguf ? "ffn_gate_inp.scale" : "router.scale";
  family.expert_scales = gguf ? "ffn_down_exps.scale" : "router.per_expert_scale";
  if (!gguf) family.experts = kGemmaFolderExperts;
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

constexpr std::array kInGguf = {true, false, false};
constexpr std::array kInFolder = {false, false, true};
constexpr std::array kInBoth = {true, false, true};
constexpr std::array kInAll = {true, true, true};

constexpr auto kFamilies = std::to_array<KnownFamily>({
    {"llama", llama, kInAll},
    {"mistral", llama, kInFolder},
    {"ministral", llama, kInFolder},
    {"sparsellama", llama, kInFolder},
    {"bamboo", bamboo, kInAll},
    {"granite", llama, kInBoth},
    {"granitemoe", llama, kInBoth},
    {"mixtral", llama, kInFolder},
    {"qwen2", qwen2, kInBoth},
    {"qwen3", qwen3, kInBoth},
    {"qwen2moe", qwen2_moe, kInGguf},
    {"qwen2_moe", qwen2_moe, kInFolder},
    {"qwen3moe", qwen3, kInGguf},
    {"qwen3_moe", qwen3, kInFolder},
    {"glm4moe", glm4_moe, kInGguf},
    {"glm4_moe", glm4_moe, kInFolder},
    {"qwen3next", qwen3_next, kInGguf},
    {"qwen3_next", qwen3_next, kInFolder},
    {"qwen35", qwen3_5, kInGguf},
    {"qwen35moe", qwen3_5, kInGguf},
    {"qwen3_5_text", qwen3_5, kInFolder},
    {"qwen3_5_moe_text", qwen3_5, kInFolder},
    {"gpt-oss", gpt_oss, kInGguf},
    {"gpt_oss", gpt_oss, kInFolder},
    {"gemma4", gemma4, kInGguf},
    {"gemma4_text", gemma4, kInFolder},
    {"mistral3", llama, kInGguf},
    {"ministral3", llama, kInFolder},
    {"smollm3", llama, kInBoth},
    {"phi3", phi3, kInBoth},
    {"gemma3", gemma3, kInBoth},
    {"gemma3_text", gemma3, kInFolder},
    {"falcon", falcon, kInAll},
    {"gpt2", gpt2, kInBoth},
    {"opt", opt, {false, true, true}},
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
