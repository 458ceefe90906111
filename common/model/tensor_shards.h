#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/base/function_ref.h"
#include "common/model/tensor.h"

namespace hearth {

// The tensors of a model, which may lie in several files. A plain value.
struct TensorShards {
  std::string origin;  // For errors.
  std::vector<TensorTable> tables;

  // Null if there is none, or it has been taken.
  const TensorEntry* find(std::string_view name) const;
  bool contains(std::string_view name) const { return find(name) != nullptr; }

  // At most 2^62. Bad input if there is no such tensor.
  int64_t rows_of(std::string_view name) const;

  // Does what TensorTable::take() does, and gives the tensor its name.
  Tensor take(std::string_view name, TensorShape shape);

  // The same for MXFP4 as safetensors hold it: codes, whose name ends in "_blocks", and their
  // "_scales".
  Tensor take_mxfp4(std::string_view name, TensorShape shape);

  // A tensor left over stands for a part of the model that would not be computed, unless
  // `needless`.
  void refuse_unused(FunctionRef<bool(std::string_view name)> needless) const;

 private:
  TensorTable& table_of(std::string_view name);
};

}  // namespace hearth
