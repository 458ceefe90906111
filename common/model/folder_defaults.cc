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
