#pragma once

#include <span>
#include <string>

#include "gateway/hub/cache.h"
#include "gateway/hub/client.h"
#include "gateway/hub/hub.h"
#include "gateway/hub/listing.h"

namespace hearth::hub {

// Brings files of one commit into its snapshot. Borrows all its members. Not thread-safe.
struct Downloader {
  const HubOptions& options;
  RepoClient& client;
  const RepoCache& cache;
  const std::string& commit;
  const Listing& listing;

  // Shows a file that is not cached to options.check_gguf, and fetches little more than that reads.
  void check_gguf(const std::string& path) const;

  // Extends `head`, which holds the file's first bytes, to at least `end` of them, and perhaps
  // `ahead` more.
  void read_head(const std::string& path, uint64_t end, uint64_t ahead, std::string& head) const;

  // Skips what is there, checks the disk for the rest, then downloads and verifies each in turn.
  void fetch(std::span<const std::string> paths) const;
};

}  // namespace hearth::hub
