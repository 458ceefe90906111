#include "common/model/tensor.h"

#include <fmt/format.h>

#include <array>

#include "common/base/error.h"

namespace hearth {
namespace {

constexpr std::array<WeightTypeInfo, 5> kWeightTypes = {{
    {WeightType::kF32, "F32", 1, 4},
    {WeightType::kF16, "F16", 1, 2},
    {WeightType::kBF16, "BF16", 1, 2},
    {WeightType::kQ8_0, "Q8_0", kBlockWeights, 34},
    {WeightType::kQ4_0, "Q4_0", kBlockWeights, 18},
}};

std::string supported_type_names() {
  std::vector<std::string_view> names;
  names.reserve(kWeightTypes.size());
  for (const WeightTypeInfo& type : kWeightTypes) names.push_back(type.name);
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace

std::span<const WeightTypeInfo> weight_types() { return kWeightTypes; }

const WeightTypeInfo* find_weight_type(uint32_t number) {
  for (const WeightTypeInfo& type : kWeightTypes) {
    if (static_cast<uint32_t>(type.type) == number) return &type;
  }
  return nullptr;
}

const WeightTypeInfo& info(WeightType type) {
  const WeightTypeInfo* found = find_weight_type(static_cast<uint32_t>(type));
  if (found == nullptr) bad_input("weight type {} is not supported", static_cast<uint32_t>(type));
  return *found;
}

bool Tensor::lies_in_file() const {
  const size_t extent =
      column_stride == 0 ? bytes() : info(type).bytes((columns - 1) * column_stride + rows);
  return offset <= stamp.size && extent <= stamp.size - offset;
}

Tensor Tensor::transposed() const {
  Tensor result = *this;
  std::swap(result.rows, result.columns);
  result.column_stride = columns;
  return result;
}

Tensor Tensor::some_rows(size_t first, size_t count) const {
  Tensor result = *this;
  result.offset += first * (column_stride == 0 ? row_bytes() : info(type).block_bytes);
  result.rows = count;
  return result;
}

Tensor TensorTable::take(std::string_view name, size_t rows, size_t columns) {
  const auto found = entries.find(name);
  if (found == entries.end()) bad_input("{} lacks the tensor {}", file.string(), name);
  const TensorEntry entry = std::move(entries.extract(found).mapped());
  if (entry.type == nullptr) {
    bad_input("{}: tensor {} has type {}, which is not supported; use a file in {}", file.string(),
              name, entry.type_name, supported_type_names());
  }
  std::vector<uint64_t> expected = {rows, columns};
  if (rows == 1 && entry.shape.size() == 1) expected = {columns};
  if (entry.shape != expected || columns % entry.type->block_weights != 0) {
    bad_input("{}: tensor {} has shape [{}], but the model's configuration calls for [{}]",
              file.string(), name, fmt::join(entry.shape, ", "), fmt::join(expected, ", "));
  }
  Tensor tensor{file, stamp, entry.offset, entry.type->type, rows, columns};
  if (!tensor.lies_in_file()) {
    bad_input("{} is truncated: it has {} bytes, but tensor {} ends at byte {}; download it again",
              file.string(), stamp.size, name, tensor.offset + tensor.bytes());
  }
  return tensor;
}

}  // namespace hearth
