#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "common/base/file.h"
#include "common/model/tensor.h"

namespace hearth {

// Reads a tensor's rows, as blocks of its `load_as` type. Thread-safe. Borrows the tensor.
class TensorReader {
 public:
  // Whether what was read may stay in the page cache, to speed up the next start.
  enum class Cache { kKeep, kDrop };

  explicit TensorReader(const Tensor& tensor, Cache cache = Cache::kKeep);

  size_t row_bytes() const { return info(tensor_.load_as).bytes(tensor_.columns); }

  // Rows `first` to first + count - 1. They live in `scratch`, which grows as needed.
  std::span<const std::byte> read(size_t first, size_t count,
                                  std::vector<std::byte>& scratch) const;

  // The same for a list of rows.
  std::span<const std::byte> read(std::span<const uint32_t> rows,
                                  std::vector<std::byte>& scratch) const;

 private:
  // Rows that start at `start` in a file, and are `stride` bytes long.
  struct Source {
    const File& file;
    uint64_t start;
    size_t stride;
  };

  void read_file(const File& file, uint64_t offset, std::span<std::byte> out) const;
  void read_by_row(const Source& source, std::span<const uint32_t> rows,
                   std::span<std::byte> out) const;
  void read_with_exponents(std::span<const uint32_t> rows, std::span<std::byte> out) const;
  void read_by_column(std::span<const uint32_t> rows, std::span<std::byte> out) const;

  const Tensor& tensor_;
  Cache cache_;
  std::optional<File> file_, exponents_;
};

// All of a small tensor.
std::vector<float> read_floats(const Tensor& tensor);

}  // namespace hearth
