#include "gateway/hub/selection.h"

#include <algorithm>
#include <vector>

#include "common/base/error.h"
#include "gateway/hub/gguf_choice.h"

namespace hearth::hub {
namespace {

constexpr const char* kSingleWeights = "model.safetensors";
constexpr const char* kWeightsIndex = "model.safetensors.index.json";
constexpr const char* kSpecialTokens = "special_tokens_map.json";

[[noreturn]] void refuse_for_no_weights(const ModelName& name, const Listing& listing) {
  if (listing.contains("pytorch_model.bin") || listing.contains("pytorch_model.bin.index.json")) {
    bad_input(
        "{0} has only pickled PyTorch weights; convert them, then use the folder {1}: python3 -c "
        "\"import transformers as t; [c.from_pretrained('{0}').save_pretrained('{1}') for c in "
        "(t.AutoModelForCausalLM, t.AutoTokenizer)]\"",
        name.repo, name.repo.substr(name.repo.find('/') + 1) + "-safetensors");
  }
  const bool pickled = std::ranges::any_of(listing, [](const auto& entry) {
    return entry.first.ends_with(".pth") || entry.first.ends_with(".pt");
  });
  if (pickled) {
    bad_input(
        "{} has only pickled PyTorch files, in a layout that transformers does not read; use a "
        "repository with this model as safetensors or GGUF",
        name.repo);
  }
  bad_input("{} holds no model: it has no GGUF file, {} or {}", name.repo, kSingleWeights,
            kWeightsIndex);
}

void fetch_one(FetchFiles fetch, const std::string& path) { fetch({&path, 1}); }

void fetch_settings(const Listing& listing, FetchFiles fetch) {
  if (listing.contains("config.json")) fetch_one(fetch, "config.json");
  std::vector<std::string> paths;
  const auto add = [&](std::initializer_list<const char*> names) {
    for (const char* path : names) {
      if (listing.contains(path)) paths.emplace_back(path);
    }
  };
  add({"generation_config.json", "tokenizer.json", "tokenizer_config.json", kSpecialTokens,
       "chat_template.jinja", "additional_chat_templates/tool_use.jinja"});
  if (!listing.contains("tokenizer.json")) {
    add({"vocab.json", "merges.txt", "added_tokens.json", "tokenizer.model", "tekken.json"});
  }
  fetch(paths);
}

void fetch_weights(const ModelName& name, const Listing& listing,
                   const std::filesystem::path& snapshot, FetchFiles fetch) {
  if (listing.contains(kSingleWeights)) return fetch_one(fetch, kSingleWeights);
  fetch_one(fetch, kWeightsIndex);
  std::vector<std::string> shards;
  for (const std::string& shard : read_shard_names(snapshot / kWeightsIndex)) {
    if (!listing.contains(shard)) {
      bad_input("the index of {} names {}, which is missing", name.repo, shard);
    }
    shards.push_back(shard);
  }
  fetch(shards);
}

}  // namespace

bool is_folder_model(const Listing& listing) {
  return listing.contains("config.json") &&
         (listing.contains(kSingleWeights) || listing.contains(kWeightsIndex));
}

std::filesystem::path gather_model(const ModelName& name, const Listing& listing,
                                   const std::filesystem::path& snapshot, bool tokenizer_only,
                                   FetchFiles fetch) {
  const bool has_safetensors = listing.contains(kSingleWeights) || listing.contains(kWeightsIndex);
  const bool is_folder = is_folder_model(listing);

  if (!name.tag.empty() || (!is_folder && has_gguf_model(listing))) {
    const std::vector<std::string> parts = choose_gguf(name, listing);
    fetch(parts);
    return snapshot / parts[0];
  }

  if (!is_folder && !(tokenizer_only && has_tokenizer(listing))) {
    if (has_safetensors) bad_input("{} has weights but no config.json", name.repo);
    refuse_for_no_weights(name, listing);
  }
  fetch_settings(listing, fetch);
  if (!tokenizer_only) fetch_weights(name, listing, snapshot, fetch);
  return snapshot;
}

bool can_do_without(std::string_view path, const Listing& listing) {
  return path == kSpecialTokens && listing.contains("tokenizer.json");
}

}  // namespace hearth::hub
