#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "common/base/digest.h"
#include "common/base/file.h"
#include "gateway/hub/listing.h"

namespace hearth::hub {

// A download in progress, and the running checksum of every byte in it. It outlasts the object
// unless empty, for a later run to resume. Not thread-safe; the caller holds the blob's lock.
class PartialBlob {
 public:
  // Takes over whatever `path` holds already.
  PartialBlob(std::filesystem::path path, RepoFile expected);
  PartialBlob(const PartialBlob&) = delete;
  PartialBlob& operator=(const PartialBlob&) = delete;
  ~PartialBlob();

  uint64_t size() const { return size_; }
  void append(std::string_view bytes);
  void clear();

  // Renames it to `destination` if size and checksum are right. Otherwise clears it.
  bool finish(const std::filesystem::path& destination);

 private:
  void start_digest();

  std::filesystem::path path_;
  RepoFile expected_;
  Descriptor file_;
  Digest digest_;
  uint64_t size_ = 0;
};

}  // namespace hearth::hub
