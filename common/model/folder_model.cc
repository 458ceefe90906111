#include <algorithm>
#include <set>

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/model/architecture.h"
#include "common/model/safetensors.h"

namespace hearth {
namespace {

// Older checkpoints store RoPE's frequencies and causal masks, which follow from the configuration.
bool is_derived(std::string_view name) {
  return name.ends_with(".rotary_emb.inv_freq") || name.ends_with(".attn.bias") ||
         name.ends_with(".attn.masked_bias");
}

bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

std::vector<TensorTable> read_shards(const std::filesystem::path& folder) {
  const auto single = folder / "model.safetensors";
  const auto index = folder / "model.safetensors.index.json";
  if (is_present(single)) return {read_safetensors(single)};
  if (!is_present(index)) {
    bad_input(
        "{} has no model.safetensors; for pickled weights, load the model in transformers "
        "and call save_pretrained",
        folder.string());
  }
  const Json weight_map = read_json_object(index).value("weight_map", Json());
  std::set<std::string> names;
  for (const Json& name : weight_map) {
    if (!name.is_string()) bad_input("{}: weight_map must hold file names", index.string());
    names.insert(name.get<std::string>());
  }
  if (names.empty()) bad_input("{} lists no weights", index.string());
  std::vector<TensorTable> shards;
  shards.reserve(names.size());
  for (const std::string& name : names) shards.push_back(read_safetensors(folder / name));
  return shards;
}

}  // namespace

Model open_folder_model(const std::filesystem::path& folder) {
  if (!is_present(folder / "config.json")) {
    bad_input("{} has no config.json; give a Hugging Face model folder or a .gguf file",
              folder.string());
  }
  ModelConfig config = read_folder_config(folder / "config.json");
  std::vector<TensorTable> shards = read_shards(folder);
  const Family& family = find_family(config.architecture, config.format, config.origin);
  for (const TensorTable& shard : shards) {
    config.bare |= shard.entries.contains(fmt::format("{}.weight", family.embedding));
    // As in transformers, a head that is stored is used, whatever the configuration says.
    if (shard.entries.contains("lm_head.weight")) config.tied_embedding = false;
  }
  Model model = assemble_model(config, [&](const std::string& name, size_t rows, size_t columns) {
    for (TensorTable& shard : shards) {
      if (shard.entries.contains(name)) return shard.take(name, rows, columns);
    }
    bad_input("{} lacks the tensor {}", folder.string(), name);
  });
  for (TensorTable& shard : shards) {
    std::erase_if(shard.entries, [](const auto& entry) { return is_derived(entry.first); });
    refuse_unused_tensors(shard);
  }
  return model;
}

}  // namespace hearth
