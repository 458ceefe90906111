#include "common/model/tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/base/error.h"

namespace hearth {
namespace {

std::string supported_type_names() {
  std::vector<std::string_view> names;
  names.reserve(kWeightTypes.size());
  for (const WeightTypeInfo& type : kWeightTypes) names.push_back(type.name);
  return fmt::format("{}", fmt::join(names, ", "));
}

TensorEntry extract(TensorTable& table, std::string_view name) {
  const auto found = table.entries.find(name);
  if (found == table.entries.end()) bad_input("{} lacks the tensor {}", table.file.string(), name);
  return std::move(table.entries.extract(found).mapped());
}

// Sides of 1 do not count.
void check_shape(const TensorTable& table, std::string_view name, const TensorEntry& entry,
                 std::vector<uint64_t> expected) {
  std::vector<uint64_t> found = entry.shape;
  std::erase(found, 1);
  std::erase(expected, 1);
  if (found == expected) return;
  bad_input("{}: tensor {} has shape [{}], but the model's configuration calls for [{}]",
            table.file.string(), name, fmt::join(entry.shape, ", "), fmt::join(expected, ", "));
}

[[noreturn]] void refuse_truncated(const TensorTable& table, std::string_view name, uint64_t end) {
  bad_input("{} is truncated: it has {} bytes, but tensor {} ends at byte {}; download it again",
            table.file.string(), table.stamp.size, name, end);
}

bool has_room(const FileStamp& stamp, uint64_t offset, uint64_t bytes) {
  return offset <= stamp.size && bytes <= stamp.size - offset;
}

}  // namespace

bool Tensor::lies_in_file() const {
  const size_t spanned = present() ? stored_row(rows - 1) + 1 : 0;
  if (exponents && !has_room(exponents->stamp, exponents->offset, spanned * (columns / kGroup)))
    return false;
  return has_room(stamp, offset,
                  column_stride == 0 ? spanned * stored_row_bytes()
                                     : info(type).bytes((columns - 1) * column_stride + spanned));
}

Tensor Tensor::transposed() const {
  Tensor result = *this;
  std::swap(result.rows, result.columns);
  result.column_stride = column_stride == 0 ? columns : 0;
  return result;
}

Tensor Tensor::as_column() const {
  if (present() && !is_float(type)) bad_input("{}: {} must be floats", file.string(), name);
  Tensor result = *this;
  result.rows *= std::exchange(result.columns, 1);
  return result;
}

Tensor Tensor::some_rows(size_t first, size_t count) const {
  Tensor result = *this;
  result.offset += first * (column_stride == 0 ? stored_row_bytes() : info(type).block_bytes);
  if (result.exponents) result.exponents->offset += first * (columns / kGroup);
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
  const TensorEntry entry = extract(*this, name);
  check_type(name, entry);
  check_shape(*this, name, entry, {matrices, rows, columns});
  if (columns % entry.type->block_weights != 0) {
    bad_input("{} is damaged: tensor {} has rows of {}, which are not whole blocks of {}",
              file.string(), name, columns, entry.type_name);
  }
  Tensor tensor{file, stamp, entry.offset, entry.type->type, matrices * rows, columns};
  if (!tensor.lies_in_file()) refuse_truncated(*this, name, tensor.offset + tensor.bytes());
  return tensor;
}

uint64_t TensorTable::take_bytes(std::string_view name, std::vector<uint64_t> shape) {
  const TensorEntry entry = extract(*this, name);
  if (entry.type_name != "U8")
    bad_input("{}: tensor {} has type {:.20}, and not U8", file.string(), name, entry.type_name);
  const uint64_t bytes = std::reduce(shape.begin(), shape.end(), uint64_t{1}, std::multiplies());
  check_shape(*this, name, entry, std::move(shape));
  if (!has_room(stamp, entry.offset, bytes)) refuse_truncated(*this, name, entry.offset + bytes);
  return entry.offset;
}

}  // namespace hearth
