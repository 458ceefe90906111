#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "gateway/hub/names.h"

// What lies in the Hugging Face cache. None of this asks the hub. Plain values.
namespace hearth::hub {

struct CachedModel {
  std::string name;            // As a command takes it.
  std::filesystem::path path;  // Its folder, or its first file.
  uint64_t bytes = 0;
};

// Of each repository's main branch, by name. Other programs' models are among them.
std::vector<CachedModel> list_cached_models(const std::filesystem::path& cache);

struct Removal {
  std::vector<std::filesystem::path> shown;  // For the user to confirm.
  std::vector<std::filesystem::path> paths;  // With the blobs that those link to.
  std::vector<CachedModel> models;           // Those in a whole repository.
  uint64_t bytes = 0;

  void carry_out() const;
};

// With no tag, all of the repository. With a listed tag or a file's whole name, that GGUF in every
// revision, but for blobs that other files share. Bad input if the cache has no such thing.
Removal plan_removal(const std::filesystem::path& cache, const ModelName& name);

}  // namespace hearth::hub
