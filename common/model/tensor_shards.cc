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

Tensor TensorShards::take(std::string_view name, TensorShape shape) {
  for (TensorTable& table : tables) {
    if (!table.entries.contains(name)) continue;
    Tensor tensor = table.take(name, shape);
    tensor.name = name;
    return tensor;
  }
  bad_input("{} lacks the tensor {}", origin, name);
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
