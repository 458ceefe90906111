#include "common/model/tensor_shards.h"

#include <algorithm>

#include "common/base/error.h"

namespace hearth {

const TensorEntry* TensorShards::find(std::string_view name) const {
  for (const TensorTable& table : tables) {
    if (const auto found = table.entries.find(name); found != table.entries.end()) {
      return &found->second;
    }
  }
  return nullptr;
}

int64_t TensorShards::rows_of(std::string_view name) const {
  const TensorEntry* entry = find(name);
  if (entry == nullptr || entry->shape.empty()) bad_input("{} lacks the tensor {}", origin, name);
  const uint64_t rows = entry->shape[std::max<size_t>(entry->shape.size(), 2) - 2];
  return static_cast<int64_t>(std::min(rows, uint64_t{1} << 62));
}

TensorTable& TensorShards::table_of(std::string_view name) {
  for (TensorTable& table : tables) {
    if (table.entries.contains(name)) return table;
  }
  bad_input("{} lacks the tensor {}", origin, name);
}

Tensor TensorShards::take(std::string_view name, TensorShape shape) {
  Tensor tensor = table_of(name).take(name, shape);
  tensor.name = name;
  return tensor;
}

Tensor TensorShards::take_mxfp4(std::string_view name, TensorShape shape) {
  const auto [rows, columns, matrices] = shape;
  const std::string scales_name = fmt::format("{}_scales", name.substr(0, name.rfind('_')));
  TensorTable& codes = table_of(name);
  TensorTable& scales = table_of(scales_name);
  return {.file = codes.file,
          .stamp = codes.stamp,
          .offset = codes.take_bytes(name, {matrices, rows, columns / kGroup, kGroup / 2}),
          .type = WeightType::kMXFP4,
          .rows = matrices * rows,
          .columns = columns,
          .name = std::string(name),
          .exponents = {{scales.file, scales.stamp,
                         scales.take_bytes(scales_name, {matrices, rows, columns / kGroup})}}};
}

void TensorShards::refuse_unused(FunctionRef<bool(std::string_view name)> needless) const {
  for (const TensorTable& table : tables) {
    for (const auto& [name, entry] : table.entries) {
      if (needless(name)) continue;
      bad_input("{}: the tensor '{:.80}' belongs to a model variant that is not supported",
                table.file.string(), name);
    }
  }
}

}  // namespace hearth
