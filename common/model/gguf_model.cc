#include <cmath>

#include "common/model/gguf_config.h"
#include "common/model/mtp_head.h"
#include "common/model/tensor_reader.h"
#include "common/model/tensor_shards.h"

namespace hearth {
namespace {

int64_t part_count(const Gguf& gguf) { return gguf.get_or<int64_t>("split.count", 1); }

// A split model's files end in -00001-of-00003.gguf and so on.
std::string part_ending(int64_t part, int64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", part + 1, count);
}

void check_is_model(const Gguf& gguf) {
  const std::string origin = gguf.tensors.file.string();
  const auto kind = gguf.get_or<std::string>("general.type", "model");
  if (kind == "mmproj" || gguf.get_or<std::string>("general.architecture", "") == "clip") {
    bad_input("{} is a vision projector; give the language model's file", origin);
  }
  if (kind == "hearth-profile") bad_input("{} is a profile; give it with --profile", origin);
  if (kind == "adapter") {
    bad_input("{} is a LoRA adapter; merge it into its base model first", origin);
  }
  if (gguf.get_or<int64_t>("split.no", 0) != 0) {
    bad_input("{} is a later part of a split GGUF; give the first, whose name ends in {}", origin,
              part_ending(0, part_count(gguf)));
  }
  if (gguf.tensors.entries.empty() && part_count(gguf) <= 1)
    bad_input("{} holds no weights", origin);
}

TensorShards read_parts(const Gguf& first) {
  TensorShards shards{first.tensors.file.string(), {first.tensors}};
  const int64_t count = part_count(first);
  if (count <= 1) return shards;
  const std::string ending = part_ending(0, count);
  if (!shards.origin.ends_with(ending)) {
    bad_input("{} is the first of {} parts, so its name must end in {} for the others to be found",
              shards.origin, count, ending);
  }
  const std::string stem = shards.origin.substr(0, shards.origin.size() - ending.size());
  constexpr std::string_view kTotal = "split.tensors.count";
  for (int64_t number = 1; number < count; ++number) {
    const std::string path = stem + part_ending(number, count);
    if (std::error_code ignored; !std::filesystem::exists(path, ignored)) {
      bad_input("{} is missing: it is part {} of the model's {}; download it", path, number + 1,
                count);
    }
    Gguf part = read_gguf(path);
    if (part.get_or<int64_t>("split.no", 0) != number || part_count(part) != count ||
        part.get_or<int64_t>(kTotal, 0) != first.get_or<int64_t>(kTotal, 0)) {
      bad_input("{} is not part {} of this model; download it again", path, number + 1);
    }
    shards.tables.push_back(std::move(part.tensors));
  }
  return shards;
}

// What no key states of the layers, from one of them.
void infer_from_layer(const TensorShards& shards, int64_t layer, ModelConfig& config) {
  Family& family = config.family;
  const auto name = [&](std::string_view stem) {
    return fmt::format("blk.{}.{}.weight", layer, stem);
  };
  family.fused_qkv = "attn_qkv";
  family.qkv_biases = !family.gate_in_query;
  family.output_bias = family.ffn_biases = family.head_bias = true;
  if (config.architecture == "glm4moe" && !shards.contains(name("attn_q_norm"))) {
    family.query_norm = family.key_norm = {};
  }
  if (config.experts.count != 0 || shards.contains(name("ffn_gate"))) {
    family.gate_in_up = false;
  } else if (!family.gate.empty() && shards.rows_of(name("ffn_up")) / 2 == config.neurons) {
    family.gate_in_up = true;
  }
  if (family.wiring == Wiring::kParallel && !shards.contains(name("attn_norm_2"))) {
    family.attention_norm = {};
  }
}

// What no key states of the model.
void infer_from_tensors(const TensorShards& shards, ModelConfig& config) {
  config.vocabulary = shards.rows_of("token_embd.weight");
  config.tied_embedding = !shards.contains("output.weight");
  // PowerInfer's converter counts the unused rows as context.
  if (const size_t unused = config.family.first_position; unused > 0)
    config.context_limit = shards.rows_of("position_embd.weight") - static_cast<int64_t>(unused);
  infer_from_layer(shards, 0, config);
}

bool holds_head_alone(const ModelConfig& config, const TensorShards& shards) {
  return holds_mtp_head(config, shards) && !shards.contains("blk.0.attn_norm.weight");
}

void take_rope_divisors(TensorShards& shards, Rope& rope) {
  const auto take = [&](std::string_view name) {
    return read_floats(shards.take(name, {1, rope.width / 2}));
  };
  if (rope.width == 0) return;
  if (shards.contains("rope_freqs.weight")) {
    rope.divisors = take("rope_freqs.weight");
  } else if (shards.contains("rope_factors_long.weight")) {
    rope.divisors = take("rope_factors_short.weight");
    rope.long_divisors = take("rope_factors_long.weight");
  }
}

void take_predictors(const Gguf& gguf, TensorShards& shards, Model& model) {
  constexpr size_t kMaxRank = 1 << 16;
  for (const auto& [i, ffn] : dense_layers(model)) {
    LayerSpec& layer = model.layers[i];
    const std::string reduce = fmt::format("blk.{}.fc1.weight", i);
    const auto rank = static_cast<size_t>(shards.rows_of(reduce));
    if (rank == 0 || rank > kMaxRank || rank % kGroup != 0) {
      bad_input("{}: the predictor {} has {} rows; only multiples of {} up to {} are supported",
                shards.origin, reduce, rank, kGroup, kMaxRank);
    }
    layer.reduce = shards.take(reduce, {rank, model.width});
    layer.expand = shards.take(fmt::format("blk.{}.fc2.weight", i), {ffn.neurons(), rank});
    model.stored.insert(model.stored.end(), {layer.reduce, layer.expand});
  }
  const double threshold = gguf.get_or("powerinfer.sparse_threshold", 0.0);
  if (!(std::abs(threshold) <= 1e30)) {
    bad_input("{}: powerinfer.sparse_threshold is {}, which is not usable", shards.origin,
              threshold);
  }
  model.predictor_threshold = static_cast<float>(threshold);
}

}  // namespace

void check_gguf_header(const Gguf& gguf) {
  check_is_model(gguf);
  ModelConfig config = read_gguf_config(gguf);
  config.vocabulary = 1;  // The embedding may lie in a later part.
  check_config(config);
  for (const auto& [name, entry] : gguf.tensors.entries) gguf.tensors.check_type(name, entry);
}

Model open_gguf_model(const std::filesystem::path& file) {
  const Gguf gguf = read_gguf(file);
  check_is_model(gguf);
  ModelConfig config = read_gguf_config(gguf);
  TensorShards shards = read_parts(gguf);
  if (holds_head_alone(config, shards))
    bad_input("{} is an MTP head; give its model, and this file with --draft", shards.origin);
  infer_from_tensors(shards, config);
  Model model = assemble_model(
      config, [&](const std::string& name, TensorShape shape) { return shards.take(name, shape); },
      [&](const std::string& name) { return shards.contains(name); });
  take_rope_divisors(shards, model.ropes[0]);
  if (!model.ropes[0].divisors.empty()) model.ropes[0].check(config.origin, config.head_width);
  if (gguf.powerinfer) take_predictors(gguf, shards, model);
  // The heads for ranking and for embeddings take no part in the logits.
  shards.refuse_unused([&](std::string_view name) {
    return is_of_draft_layer(config, name) || name.starts_with("cls.") ||
           name.starts_with("dense_2.") || name.starts_with("dense_3.");
  });
  model.holds_mtp_head = holds_mtp_head(config, shards);
  return model;
}

Model open_gguf_mtp_head(const std::filesystem::path& file, const Model& model) {
  const Gguf gguf = read_gguf(file);
  check_is_model(gguf);
  ModelConfig config = read_gguf_config(gguf);
  TensorShards shards = read_parts(gguf);
  if (holds_mtp_head(config, shards)) infer_from_layer(shards, config.layers, config);
  return assemble_mtp_head(std::move(config), shards, model);
}

bool is_mtp_head_file(const std::filesystem::path& path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) return false;
  const Gguf gguf = read_gguf(path);
  check_is_model(gguf);
  return holds_head_alone(read_gguf_config(gguf), read_parts(gguf));
}

}  // namespace hearth
