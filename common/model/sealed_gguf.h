#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/file.h"
#include "common/model/gguf.h"

// GGUF files of Hearth's own, which end with the SHA-256 of all that comes before, in hexadecimal.
namespace hearth {

// Collects a file's content. Not thread-safe.
class SealedGgufWriter {
 public:
  void add_key(std::string_view key, std::string_view value);
  void add_key(std::string_view key, int64_t value);
  void add_key(std::string_view key, double value);

  // An empty tensor adds nothing. A Tensor is copied from its file by write().
  void add_tensor(std::string name, const Tensor& tensor);
  void add_tensor(std::string name, WeightType type, size_t rows, std::span<const float> values);

  // Commits the file.
  void write(AtomicFile& file) const;

 private:
  struct Entry {
    std::string name;
    Tensor tensor;
    std::vector<std::byte> bytes;  // If the tensor has no file.
  };

  void begin_key(std::string_view key, uint32_t type);

  std::string keys_;
  uint64_t key_count_ = 0;
  std::vector<Entry> entries_;
};

// A file that is not whole is bad input.
Gguf read_sealed_gguf(const std::filesystem::path& path);

}  // namespace hearth
