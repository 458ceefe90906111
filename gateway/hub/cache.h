#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/base/file.h"
#include "gateway/hub/listing.h"

namespace hearth::hub {

// A repository's folder in the Hugging Face cache (see docs/reference/downloads.md). Holds no
// state but paths, so it is thread-safe. Commits, etags and file names must have been validated.
class RepoCache {
 public:
  RepoCache(const std::filesystem::path& root, const std::string& repo);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path snapshot(const std::string& commit) const;
  std::filesystem::path blob(const std::string& etag) const;
  std::filesystem::path partial_blob(const std::string& etag) const;

  // Commits that are or were the main branch here, the current one first.
  std::vector<std::string> commits() const;

  // The commit's full listing, if Hearth or huggingface_hub saved it.
  std::optional<Listing> saved_listing(const std::string& commit) const;
  // Failing that: the files that are there, and the tokenizer's unless known not to exist.
  Listing guessed_listing(const std::string& commit) const;

  // Writing a listing or `main` fails quietly: a read-only cache that holds the model is good
  // enough.
  void save_listing(const std::string& commit, const Listing& listing) const;
  void set_main(const std::string& commit) const;

  // Makes the folders for a download. Returns the bytes free for it.
  uint64_t prepare_for_writing() const;

  // Waits for the blob's lock, and holds it until the descriptor closes. `label` is for the note.
  Descriptor lock(const std::string& etag, std::string_view label) const;

  // Puts a finished blob into a snapshot. The caller holds the blob's lock.
  void link(const std::string& commit, const std::string& path, const std::string& etag) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

// The files that lie right in a folder.
Listing list_folder(const std::filesystem::path& folder);

// Nothing unless `path` is, or links to, a regular file.
std::optional<uint64_t> size_on_disk(const std::filesystem::path& path);

}  // namespace hearth::hub
