#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "common/model/architecture.h"

namespace hearth {

// Takes a model's tensors by their stems. Borrows its arguments.
class Parts {
 public:
  Parts(const ModelConfig& config, TakeTensor take, HasTensor has, std::string_view prefix)
      : family_(config.family), take_(take), has_(has), prefix_(prefix) {}

  bool has(std::string_view stem, std::string_view kind) const {
    return !stem.empty() && has_(name(stem, kind));
  }

  Tensor table(std::string_view stem, size_t rows, size_t columns) const {
    return get(stem, "weight", rows, columns);
  }

  Tensor matrix(std::string_view stem, size_t outputs, size_t inputs) const {
    if (!family_.transposed) return get(stem, "weight", outputs, inputs);
    return get(stem, "weight", inputs, outputs).transposed();
  }

  Tensor bias(bool allowed, std::string_view stem, size_t outputs) const {
    return allowed && has(stem, "bias") ? get(stem, "bias", 1, outputs) : Tensor();
  }

  NormSpec norm(std::string_view stem, size_t width) const {
    return {table(stem, 1, width), family_.norm_biases ? get(stem, "bias", 1, width) : Tensor(),
            family_.gain_offset};
  }

  // These two take whole names.
  bool has(std::string_view whole) const {
    return !whole.empty() && has_(prefix_ + std::string(whole));
  }
  Tensor take(std::string_view whole, TensorShape shape) const {
    return whole.empty() ? Tensor() : take_(prefix_ + std::string(whole), shape);
  }

 private:
  std::string name(std::string_view stem, std::string_view kind) const {
    return fmt::format("{}{}.{}", prefix_, stem, kind);
  }

  Tensor get(std::string_view stem, std::string_view kind, size_t rows, size_t columns) const {
    return stem.empty() ? Tensor() : take_(name(stem, kind), {rows, columns});
  }

  const Family& family_;
  TakeTensor take_;
  HasTensor has_;
  std::string prefix_;
};

// Before the stems of a layer's tensors.
std::string layer_prefix(const ModelConfig& config, int64_t layer);

LayerSpec assemble_layer(const ModelConfig& config, const Parts& parts, int64_t number);

// In each, `parts` are those of a layer that has such a part.
AttentionSpec assemble_attention(const ModelConfig& config, const Parts& parts, int64_t layer);
DeltaNetSpec assemble_delta_net(const ModelConfig& config, const Parts& parts);
ExpertsSpec assemble_experts(const ModelConfig& config, const Parts& parts);

}  // namespace hearth
