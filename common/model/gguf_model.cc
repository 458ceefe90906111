#include <algorithm>

#include "common/model/architecture.h"
#include "common/model/gguf.h"

namespace hearth {
namespace {

void check_is_whole_model(const Gguf& gguf, const std::string& origin) {
  const auto kind = gguf.get_or<std::string>("general.type", "model");
  if (kind == "mmproj" || gguf.get_or<std::string>("general.architecture", "") == "clip") {
    bad_input("{} is a vision projector; give the language model's file", origin);
  }
  if (kind == "hearth-profile") bad_input("{} is a profile; give it with --profile", origin);
  if (kind == "adapter") {
    bad_input("{} is a LoRA adapter; merge it into its base model first", origin);
  }
  if (gguf.get_or<int64_t>("split.count", 1) > 1) {
    bad_input("{} is one part of a split GGUF; join the parts with llama-gguf-split --merge",
              origin);
  }
  if (gguf.tensors.entries.empty()) bad_input("{} holds no weights", origin);
}

ModelConfig read_gguf_config(const Gguf& gguf, const std::string& origin) {
  const auto& architecture = gguf.get<std::string>("general.architecture");
  const Family& family = find_family(architecture, FileFormat::kGguf, origin);
  const auto key = [&](std::string_view name) { return fmt::format("{}.{}", architecture, name); };
  const auto embedding = gguf.tensors.entries.find("token_embd.weight");
  if (embedding == gguf.tensors.entries.end() || embedding->second.shape.empty()) {
    bad_input("{} lacks the tensor token_embd.weight", origin);
  }
  ModelConfig config{
      .origin = origin,
      .format = FileFormat::kGguf,
      .architecture = architecture,
      .layers = gguf.get<int64_t>(key("block_count")),
      .width = gguf.get<int64_t>(key("embedding_length")),
      .neurons = gguf.get<int64_t>(key("feed_forward_length")),
      .heads = gguf.get<int64_t>(key("attention.head_count")),
      .vocabulary = static_cast<int64_t>(embedding->second.shape[0]),
      .context_limit = gguf.get<int64_t>(key("context_length")),
      .norm_epsilon = gguf.get<double>(
          key(family.biases ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon")),
      .rope_base = gguf.get_or<double>(key("rope.freq_base"), 10000),
      .activation = architecture == "gpt2" ? Activation::kGeluTanh : Activation::kSilu,
      .tied_embedding = !gguf.tensors.entries.contains("output.weight"),
  };
  config.kv_heads = gguf.get_or(key("attention.head_count_kv"), config.heads);
  config.head_width =
      gguf.get_or(key("attention.key_length"), config.width / std::max<int64_t>(config.heads, 1));

  const auto require = [&](std::string_view name, auto expected) {
    const auto value = gguf.get_or(key(name), expected);
    if (value != expected) bad_input("{}: {} = {} is not supported", origin, key(name), value);
  };
  require("attention.value_length", config.head_width);
  require("rope.dimension_count", config.head_width);
  require("expert_count", int64_t{0});
  require("rope.scaling.type", std::string("none"));
  if (!gguf.metadata.contains(key("rope.scaling.type"))) {  // A bare factor means linear scaling.
    require("rope.scaling.factor", 1.0);
    require("rope.scale_linear", 1.0);
  }
  if (gguf.tensors.entries.contains("rope_freqs.weight")) {
    bad_input("{}: llama3 RoPE scaling (rope_freqs.weight) is not supported", origin);
  }
  return config;
}

}  // namespace

Model open_gguf_model(const std::filesystem::path& file) {
  Gguf gguf = read_gguf(file);
  check_is_whole_model(gguf, file.string());
  Model model = assemble_model(read_gguf_config(gguf, file.string()),
                               [&](const std::string& name, size_t rows, size_t columns) {
                                 return gguf.tensors.take(name, rows, columns);
                               });
  refuse_unused_tensors(gguf.tensors);
  return model;
}

}  // namespace hearth
