#include "common/model/folder_defaults.h"

namespace hearth {

Json default_sizes(std::string_view name) {
  const auto sizes = [](int vocabulary, int width, int layers, int heads, const Json& more) {
    Json all = {{"vocab_size", vocabulary},
                {"hidden_size", width},
                {"num_hidden_layers", layers},
                {"num_attention_heads", heads}};
    all.update(more);
    return all;
  };
  constexpr const char* kNeurons = "intermediate_size";
  constexpr const char* kContext = "max_position_embeddings";
  constexpr const char* kKvHeads = "num_key_value_heads";
  constexpr const char* kPicks = "num_experts_per_tok";
  constexpr const char* kExpertNeurons = "moe_intermediate_size";
  if (name == "llama" || name == "granite") return sizes(32000, 4096, 32, 32, {{kNeurons, 11008}});
  if (name == "granitemoe") return sizes(32000, 4096, 32, 32, {{kNeurons, 11008}, {kPicks, 2}});
  if (name == "mixtral") {
    return sizes(32000, 4096, 32, 32,
                 {{kNeurons, 14336},
                  {kContext, 131072},
                  {kKvHeads, 8},
                  {kPicks, 2},
                  {"rms_norm_eps", 1e-5},
                  {"rope_theta", 1e6}});
  }
  if (name == "qwen2_moe") {
    return sizes(151936, 2048, 24, 16,
                 {{kNeurons, 5632},
                  {kContext, 32768},
                  {kKvHeads, 16},
                  {kPicks, 4},
                  {kExpertNeurons, 1408},
                  {"num_experts", 60}});
  }
  if (name == "qwen3_moe") {
    return sizes(151936, 2048, 24, 32,
                 {{kNeurons, 6144},
                  {kContext, 32768},
                  {kKvHeads, 4},
                  {kPicks, 8},
                  {kExpertNeurons, 768},
                  {"num_experts", 128}});
  }
  if (name == "glm4_moe") {
    return sizes(151552, 4096, 46, 96,
                 {{kNeurons, 10944},
                  {kContext, 131072},
                  {kKvHeads, 8},
                  {kPicks, 8},
                  {kExpertNeurons, 1408},
                  {"n_routed_experts", 128},
                  {"num_mtp_layers", 1},
                  {"rms_norm_eps", 1e-5}});
  }
  constexpr const char* kHead = "head_dim";
  constexpr const char* kTied = "tie_word_embeddings";
  if (name.starts_with("gemma3")) {
    return sizes(
        262208, 2304, 26, 8,
        {{kNeurons, 9216}, {kContext, 131072}, {kKvHeads, 4}, {kHead, 256}, {kTied, true}});
  }
  if (name == "gemma4_text") {
    const Json global = {{"rope_type", "proportional"}, {"partial_rotary_factor", 0.25}};
    return sizes(262144, 2304, 30, 8,
                 {{kNeurons, 9216},
                  {kContext, 131072},
                  {kKvHeads, 4},
                  {kHead, 256},
                  {kTied, true},
                  {"hidden_size_per_layer_input", 256},
                  {"rope_parameters", {{"full_attention", global}}}});
  }
  if (name == "qwen3_5_text") {
    return sizes(248320, 4096, 32, 16,
                 {{kNeurons, 12288}, {kContext, 32768}, {kKvHeads, 4}, {kHead, 256}});
  }
  if (name == "qwen3_5_moe_text" || name == "qwen3_next") {
    const bool next = name == "qwen3_next";
    return sizes(next ? 151936 : 248320, 2048, next ? 48 : 40, 16,
                 {{kNeurons, 5632},
                  {kContext, 32768},
                  {kKvHeads, 2},
                  {kHead, 256},
                  {kPicks, next ? 10 : 8},
                  {"num_experts", next ? 512 : 256}});
  }
  constexpr const char* kOriginal = "original_max_position_embeddings";
  if (name == "gpt_oss") {
    const Json yarn = {
        {"rope_type", "yarn"}, {"factor", 32}, {"truncate", false}, {kOriginal, 4096}};
    return sizes(201088, 2880, 36, 64,
                 {{kNeurons, 2880},
                  {kContext, 131072},
                  {kKvHeads, 8},
                  {kHead, 64},
                  {kPicks, 4},
                  {"num_local_experts", 128},
                  {"rms_norm_eps", 1e-5},
                  {"rope_theta", 150000},
                  {"rope_parameters", yarn}});
  }
  if (name == "ministral3") {
    const Json yarn = {{"rope_type", "yarn"},        {"rope_theta", 1e6}, {"factor", 16},
                       {kOriginal, 16384},           {"mscale", 1},       {"mscale_all_dim", 1},
                       {"llama_4_scaling_beta", 0.1}};
    return sizes(131072, 4096, 34, 32,
                 {{kNeurons, 14336},
                  {kContext, 262144},
                  {kKvHeads, 8},
                  {kHead, 128},
                  {"rms_norm_eps", 1e-5},
                  {"rope_parameters", yarn}});
  }
  if (name == "smollm3") {
    return sizes(
        128256, 2048, 36, 16,
        {{kNeurons, 11008}, {kContext, 32768}, {kKvHeads, 4}, {kTied, true}, {"rope_theta", 2e6}});
  }
  if (name == "mistral" || name == "ministral") {
    return sizes(32000, 4096, 32, 32, {{kNeurons, 14336}, {kContext, 131072}, {kKvHeads, 8}});
  }
  if (name.starts_with("qwen"))
    return sizes(151936, 4096, 32, 32, {{kNeurons, 22016}, {kContext, 32768}});
  if (name == "phi3") return sizes(32064, 3072, 32, 32, {{kNeurons, 8192}, {kContext, 4096}});
  if (name == "falcon") return sizes(65024, 4544, 32, 71, Json::object());
  if (name == "opt") return sizes(50272, 768, 12, 12, {{"ffn_dim", 3072}});
  if (name != "gpt2") return Json::object();
  return {{"vocab_size", 50257},
          {"n_embd", 768},
          {"n_layer", 12},
          {"n_head", 12},
          {"n_positions", 1024}};
}

}  // namespace hearth
