#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/function_ref.h"
#include "common/model/families.h"

// What the file formats share: each reads a ModelConfig, and offers its tensors by name.
namespace hearth {

// A model's numbers as its file states them, not yet checked.
struct ModelConfig {
  std::string origin;  // Where they were read, for errors.
  FileFormat format = FileFormat::kGguf;
  std::string architecture;
  int64_t layers = 0;
  int64_t width = 0;
  int64_t neurons = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_width = 0;
  int64_t vocabulary = 0;
  int64_t context_limit = 0;
  double norm_epsilon = 0;
  double rope_base = 0;  // Not used with learned positions.
  Activation activation = Activation::kSilu;
  bool tied_embedding = false;
  bool bare = false;  // The names lack the family's root.
};

// Throws bad input for what Hearth does not run.
void check_config(const ModelConfig& config);

using TakeTensor = FunctionRef<Tensor(const std::string& name, size_t rows, size_t columns)>;

// Checks `config`, and takes each tensor that it calls for.
Model assemble_model(const ModelConfig& config, TakeTensor take);

// A tensor left over stands for a part of the model that would not be computed.
void refuse_unused_tensors(const TensorTable& table);

ModelConfig read_folder_config(const std::filesystem::path& config_json);

Model open_gguf_model(const std::filesystem::path& file);
Model open_folder_model(const std::filesystem::path& folder);
Model make_synthetic_model(std::string_view shape, WeightType type);

}  // namespace hearth
