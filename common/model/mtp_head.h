#pragma once

#include "common/model/architecture.h"
#include "common/model/tensor_shards.h"

// Finds a model's MTP head among the tensors of its files. See open_mtp_head().
namespace hearth {

bool holds_mtp_head(const ModelConfig& config, const TensorShards& shards);

// `config` is that of the files that hold the head.
Model assemble_mtp_head(ModelConfig config, TensorShards& shards, const Model& model);

Model open_gguf_mtp_head(const std::filesystem::path& file, const Model& model);
Model open_folder_mtp_head(const std::filesystem::path& folder, const Model& model);
// With random weights, in the shape of the model's last layer.
Model make_synthetic_mtp_head(const Model& model);

}  // namespace hearth
