#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/file.h"

namespace hearth {

// How a file stores weights. The numbers are GGUF's, and the worker protocol's.
enum class WeightType : uint32_t { kF32 = 0, kF16 = 1, kQ4_0 = 2, kQ8_0 = 8, kBF16 = 30 };

// Weights that share a scale in Q4_0 and Q8_0. Model widths are multiples of it.
inline constexpr size_t kBlockWeights = 32;

// A row is a run of blocks. A float is a block of one weight.
struct WeightTypeInfo {
  WeightType type;
  std::string_view name;
  size_t block_weights;
  size_t block_bytes;

  bool quantized() const { return block_weights > 1; }
  size_t bytes(size_t weights) const { return weights / block_weights * block_bytes; }
};

std::span<const WeightTypeInfo> weight_types();

// Null if Hearth does not read the type with this GGUF number.
const WeightTypeInfo* find_weight_type(uint32_t number);
const WeightTypeInfo& info(WeightType type);

// Where a matrix lies in a file. A vector has one row, and a tensor that the model lacks has none.
struct Tensor {
  std::filesystem::path file;  // Empty for random weights, whose seed is `offset`.
  FileStamp stamp;             // The file's, when its header was read.
  uint64_t offset = 0;
  WeightType type = WeightType::kF32;
  size_t rows = 0;
  size_t columns = 0;
  WeightType load_as = type;  // Differs where floats are quantized as they are read.
  // 0 if the rows lie back to back. Otherwise the file holds floats by column, this many apart.
  size_t column_stride = 0;

  bool present() const { return rows > 0; }
  size_t row_bytes() const { return info(type).bytes(columns); }
  size_t bytes() const { return rows * row_bytes(); }
  size_t loaded_bytes() const { return rows * info(load_as).bytes(columns); }
  bool lies_in_file() const;

  // These are views of the same bytes. Only floats that lie by row can be transposed.
  Tensor transposed() const;
  Tensor some_rows(size_t first, size_t count) const;
};

// A tensor as a header lists it. Its type and size are checked only when it is used, so that a
// file of another architecture is refused for that and not for one of its tensors.
struct TensorEntry {
  uint64_t offset = 0;
  std::string type_name;
  const WeightTypeInfo* type = nullptr;  // Null if Hearth does not read it.
  std::vector<uint64_t> shape;           // The slowest dimension first.
};

// The tensors of one file.
struct TensorTable {
  std::filesystem::path file;
  FileStamp stamp;
  std::map<std::string, TensorEntry, std::less<>> entries;

  // Removes the named entry and returns it. It is bad input if that is missing, has another
  // shape or an unsupported type, or reaches past the end of the file.
  Tensor take(std::string_view name, size_t rows, size_t columns);
};

}  // namespace hearth
