#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/model/architecture.h"
#include "common/model/mtp_head.h"
#include "common/model/safetensors.h"
#include "common/model/tensor_shards.h"

namespace hearth {
namespace {

// Whether a tensor that the model does not call for can have no part in its text.
bool is_needless(std::string_view name, const Family& family) {
  // Heads for other tasks, and towers for images or sound, lie beside the language model.
  if (!name.starts_with(family.root)) return !name.starts_with(family.output);
  const auto has_part = [&](const char* part) { return name.find(part) != name.npos; };
  // Older checkpoints store RoPE's tables and causal masks, which follow from the configuration.
  // Cross-attention runs only beside an encoder.
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         std::ranges::any_of(std::array{"rotary_emb.", ".crossattention.", ".ln_cross_attn.",
                                        "vision_tower.", "multi_modal_projector.", "mm_projector."},
                             has_part);
}

// The names start with those of the classes that the checkpoint was saved from.
void find_root(const TensorShards& shards, Family& family) {
  for (const std::string_view root : {"", "language_model.model.", "model.language_model."}) {
    for (const std::string_view stem : {family.attention_output, family.delta_net.output}) {
      if (shards.contains(fmt::format("{}{}.0.{}.weight", root, family.layer_prefix, stem)))
        family.root = root;
    }
  }
  if (family.root.starts_with("language_model.")) family.output = "language_model.lm_head";
}

bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

std::vector<TensorTable> read_index(const std::filesystem::path& folder,
                                    const std::filesystem::path& index) {
  const Json weight_map = read_json_object(index).value("weight_map", Json());
  std::set<std::string> names;
  for (const Json& name : weight_map) {
    if (!name.is_string()) bad_input("{}: weight_map must hold file names", index.string());
    names.insert(name.get<std::string>());
  }
  if (names.empty()) bad_input("{} lists no weights", index.string());
  std::vector<TensorTable> shards;
  shards.reserve(names.size());
  for (const std::string& name : names) {
    if (!is_present(folder / name)) {
      bad_input("{} lacks the shard {:.200}, which its index lists; download it", folder.string(),
                name);
    }
    shards.push_back(read_safetensors(folder / name));
  }
  // Merging tools may leave a tensor in several shards. The index says which of them counts.
  for (TensorTable& shard : shards) {
    std::erase_if(shard.entries, [&](const auto& entry) {
      const auto listed = weight_map.find(entry.first);
      if (listed == weight_map.end()) return false;
      const TensorTable& home =
          shards[std::distance(names.begin(), names.find(listed->template get<std::string>()))];
      return &home != &shard && home.entries.contains(entry.first);
    });
  }
  return shards;
}

std::vector<TensorTable> read_shards(const std::filesystem::path& folder,
                                     const std::string& named) {
  if (named.ends_with(".json")) return read_index(folder, folder / named);
  if (!named.empty()) return {read_safetensors(folder / named)};
  const auto single = folder / "model.safetensors";
  const auto index = folder / "model.safetensors.index.json";
  if (is_present(single)) return {read_safetensors(single)};
  if (is_present(index)) return read_index(folder, index);
  bad_input(
      "{} has no model.safetensors; to convert pickled weights, run this in that folder: python "
      "-c \"from transformers import AutoModelForCausalLM as M; "
      "M.from_pretrained('.').save_pretrained('.')\"",
      folder.string());
}

// Model::stored is searched for the zeros of a cut download, so any type of the right size will do.
void list_exponents_apart(std::vector<Tensor>& stored) {
  for (size_t i = 0; i < stored.size(); ++i) {
    const std::optional<Tensor::Exponents> apart = std::exchange(stored[i].exponents, std::nullopt);
    if (!apart) continue;
    Tensor& codes = stored[i];
    Tensor exponents{apart->file,      apart->stamp,   apart->offset,
                     WeightType::kF16, codes.rows / 2, codes.columns / kGroup};
    exponents.name = "the scales of " + codes.name;
    codes.type = WeightType::kF16;
    codes.columns /= 4;
    stored.push_back(std::move(exponents));
  }
}

}  // namespace

Model open_folder_model(const std::filesystem::path& folder) {
  if (!is_present(folder / "config.json")) {
    bad_input("{} has no config.json; give a Hugging Face model folder or a .gguf file",
              folder.string());
  }
  ModelConfig config = read_folder_config(folder / "config.json");
  if (is_present(folder / "hadamard_packing.json")) {
    bad_input(
        "{}: weights with a Hadamard rotation folded in (hadamard_packing.json) are not supported",
        folder.string());
  }
  TensorShards shards{folder.string(), read_shards(folder, config.weights_file)};
  Family& family = config.family;
  find_root(shards, family);
  // transformers ties the two if either is stored alone, and uses both if both are stored.
  const std::string embedding = fmt::format("{}{}.weight", family.root, family.embedding);
  const std::string head = fmt::format("{}.weight", family.output);
  const bool head_alone =
      config.tied_embedding && shards.contains(head) && !shards.contains(embedding);
  if (shards.contains(head) && !head_alone) config.tied_embedding = false;
  Model model = assemble_model(
      config,
      [&](const std::string& name, TensorShape shape) {
        if (name.ends_with("_blocks")) return shards.take_mxfp4(name, shape);
        return shards.take(head_alone && name == embedding ? head : name, shape);
      },
      [&](const std::string& name) { return shards.contains(name); });
  shards.refuse_unused([&](std::string_view name) {
    return is_needless(name, family) || is_of_draft_layer(config, name);
  });
  list_exponents_apart(model.stored);
  model.holds_mtp_head = holds_mtp_head(config, shards);
  return model;
}

Model open_folder_mtp_head(const std::filesystem::path& folder, const Model& model) {
  ModelConfig config = read_folder_config(folder / "config.json");
  TensorShards shards{folder.string(), read_shards(folder, config.weights_file)};
  find_root(shards, config.family);
  return assemble_mtp_head(std::move(config), shards, model);
}

}  // namespace hearth
