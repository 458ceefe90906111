#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/file.h"
#include "common/model/weight_type.h"

namespace hearth {

// Where a matrix lies in a file. A vector has one row, and a tensor that the model lacks has none.
struct Tensor {
  std::filesystem::path file;  // Empty for random weights, whose seed is `offset`.
  FileStamp stamp;             // The file's, when its header was read.
  uint64_t offset = 0;
  WeightType type = WeightType::kF32;
  size_t rows = 0;
  size_t columns = 0;
  WeightType load_as = type;  // Differs where floats are quantized as they are read.
  // 0 if the rows lie back to back. Otherwise the file holds columns, this many weights apart.
  size_t column_stride = 0;
  // If not 0, the rows come in runs of this length, which start `run_stride` rows apart.
  size_t run_rows = 0;
  size_t run_stride = 0;
  // A model's tensors have one, and reading a weight of theirs that is not finite is bad input.
  std::string name;
  bool may_have_unset_rows = false;  // A row that is NaN throughout is then no damage.
  // MXFP4 in safetensors has these apart, a byte for each group. `offset` is then that of the codes
  // alone, of which each byte holds two neighbours.
  struct Exponents {
    std::filesystem::path file;
    FileStamp stamp;
    uint64_t offset = 0;
  };
  std::optional<Exponents> exponents;

  bool present() const { return rows > 0; }
  size_t row_bytes() const { return info(type).bytes(columns); }
  size_t bytes() const { return info(type).bytes(rows * columns); }
  size_t loaded_bytes() const { return info(load_as).bytes(rows * columns); }
  // The bytes of a row at `offset`, and where a row lies among the stored ones.
  size_t stored_row_bytes() const { return exponents ? columns / 2 : row_bytes(); }
  size_t stored_row(size_t row) const {
    return run_rows == 0 ? row : row / run_rows * run_stride + row % run_rows;
  }
  bool lies_in_file() const;

  // Its blocks run down the columns, so only its transpose can be read by row.
  bool blocks_by_column() const { return column_stride > 0 && !is_float(type); }
  // Such blocks are read in PowerInfer's types alone.
  bool has_kernels_as_down() const {
    return !blocks_by_column() ||
           (lies_by_column() && (type == WeightType::kQ4_0 || type == WeightType::kQ8_0));
  }
  // Its transpose has its rows back to back.
  bool lies_by_column() const { return present() && column_stride == rows; }

  // These are views of the same bytes. Rows or columns must lie back to back to be transposed.
  Tensor transposed() const;
  Tensor as_column() const;  // All of its floats.
  Tensor some_rows(size_t first, size_t count) const;
  // Of each `period` rows, `count` from `first` on.
  Tensor periodic_rows(size_t first, size_t count, size_t period) const;
};

// A tensor as a header lists it. Its type and size are checked only when it is used, so that a
// file of another architecture is refused for that and not for one of its tensors.
struct TensorEntry {
  uint64_t offset = 0;
  std::string type_name;
  const WeightTypeInfo* type = nullptr;  // Null if Hearth does not read it.
  std::vector<uint64_t> shape;           // The slowest dimension first.
};

// What a model calls for: a matrix, or a stack of them.
struct TensorShape {
  size_t rows;
  size_t columns;
  size_t matrices = 1;
};

// The tensors of one file.
struct TensorTable {
  std::filesystem::path file;
  FileStamp stamp;
  std::map<std::string, TensorEntry, std::less<>> entries;

  // Removes the named entry and returns it. It is bad input if that is missing, has another
  // shape or an unsupported type, or reaches past the end of the file. A stack comes as one tall
  // matrix.
  Tensor take(std::string_view name, TensorShape shape);

  // Removes an entry of plain bytes, which must have this shape, and returns its offset.
  uint64_t take_bytes(std::string_view name, std::vector<uint64_t> shape);

  // Throws that bad input for an entry's type alone.
  void check_type(std::string_view name, const TensorEntry& entry) const;
};

}  // namespace hearth
