#include "common/model/tensor.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/error.h"

namespace hearth {
namespace {

std::string supported_type_names() {
  std::vector<std::string_view> names;
  names.reserve(kWeightTypes.size());
  for (const WeightTypeInfo& type : kWeightTypes) names.push_back(type.name);
  return fmt::format("{}", fmt::join(names, ", "));
}

std::vector<uint64_t> without_leading_ones(std::vector<uint64_t> shape) {
  shape.erase(shape.begin(), std::ranges::find_if(shape, [](uint64_t side) { return side != 1; }));
  return shape;
}

}  // namespace

bool Tensor::lies_in_file() const {
  const size_t extent =
      column_stride == 0 ? bytes() : info(type).bytes((columns - 1) * column_stride + rows);
  return offset <= stamp.size && extent <= stamp.size - offset;
}

Tensor Tensor::transposed() const {
  Tensor result = *this;
  std::swap(result.rows, result.columns);
  result.column_stride = column_stride == 0 ? columns : 0;
  return result;
}

Tensor Tensor::some_rows(size_t first, size_t count) const {
  Tensor result = *this;
  result.offset += first * (column_stride == 0 ? row_bytes() : info(type).block_bytes);
  result.rows = count;
  return result;
}

Tensor Tensor::periodic_rows(size_t first, size_t count, size_t period) const {
  Tensor result = some_rows(first, rows / period * count);
  result.run_rows = count;
  result.run_stride = period;
  return result;
}

void TensorTable::check_type(std::string_view name, const TensorEntry& entry) const {
  if (entry.type != nullptr) return;
  bad_input("{}: tensor {:.80} has type {:.20}, which is not supported; use a file in {}",
            file.string(), name, entry.type_name, supported_type_names());
}

Tensor TensorTable::take(std::string_view name, TensorShape shape) {
  const auto [rows, columns, matrices] = shape;
  const auto found = entries.find(name);
  if (found == entries.end()) bad_input("{} lacks the tensor {}", file.string(), name);
  const TensorEntry entry = std::move(entries.extract(found).mapped());
  check_type(name, entry);
  const std::vector<uint64_t> expected = without_leading_ones({matrices, rows, columns});
  if (without_leading_ones(entry.shape) != expected) {
    bad_input("{}: tensor {} has shape [{}], but the model's configuration calls for [{}]",
              file.string(), name, fmt::join(entry.shape, ", "), fmt::join(expected, ", "));
  }
  if (columns % entry.type->block_weights != 0) {
    bad_input("{} is damaged: tensor {} has rows of {}, which are not whole blocks of {}",
              file.string(), name, columns, entry.type_name);
  }
  Tensor tensor{file, stamp, entry.offset, entry.type->type, matrices * rows, columns};
  if (!tensor.lies_in_file()) {
    bad_input("{} is truncated: it has {} bytes, but tensor {} ends at byte {}; download it again",
              file.string(), stamp.size, name, tensor.offset + tensor.bytes());
  }
  return tensor;
}

}  // namespace hearth
