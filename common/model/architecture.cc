#include "common/model/architecture.h"

#include <cmath>

#include "common/base/error.h"

namespace hearth {
namespace {

// Takes a model's tensors by their stems.
class Parts {
 public:
  Parts(const ModelConfig& config, const Family& family, TakeTensor take, std::string_view prefix)
      : family_(family),
        take_(take),
        width_(config.width),
        prefix_(fmt::format("{}{}", config.bare ? "" : family.root, prefix)) {}

  Tensor table(std::string_view stem, size_t rows) const {
    return get(stem, "weight", rows, width_);
  }

  Tensor matrix(std::string_view stem, size_t outputs, size_t inputs) const {
    if (!family_.transposed) return get(stem, "weight", outputs, inputs);
    return get(stem, "weight", inputs, outputs).transposed();
  }

  Tensor bias(std::string_view stem, size_t outputs) const {
    return family_.biases ? get(stem, "bias", 1, outputs) : Tensor();
  }

  NormSpec norm(std::string_view stem) const { return {table(stem, 1), bias(stem, width_)}; }

 private:
  Tensor get(std::string_view stem, std::string_view kind, size_t rows, size_t columns) const {
    return stem.empty() ? Tensor()
                        : take_(fmt::format("{}{}.{}", prefix_, stem, kind), rows, columns);
  }

  const Family& family_;
  TakeTensor take_;
  size_t width_;
  std::string prefix_;
};

Tensor part_of_vector(Tensor vector, size_t first, size_t count) {
  if (!vector.present()) return vector;
  vector.offset += info(vector.type).bytes(first);
  vector.columns = count;
  return vector;
}

AttentionSpec assemble_attention(const ModelConfig& config, const Family& family,
                                 const Parts& parts) {
  const AttentionShape shape{static_cast<size_t>(config.heads),
                             static_cast<size_t>(config.kv_heads),
                             static_cast<size_t>(config.head_width)};
  AttentionSpec spec{.shape = shape, .rope_pairs = family.rope_pairs};
  const size_t fused_rows = shape.query_width() + 2 * shape.kv_width();
  const Tensor fused = parts.matrix(family.fused_qkv, fused_rows, config.width);
  const Tensor fused_bias = parts.bias(family.fused_qkv, fused_rows);
  size_t first = 0;
  const auto projection = [&](std::string_view stem, size_t rows, Tensor& matrix, Tensor& bias) {
    matrix = stem.empty() ? fused.some_rows(first, rows) : parts.matrix(stem, rows, config.width);
    bias = stem.empty() ? part_of_vector(fused_bias, first, rows) : parts.bias(stem, rows);
    first += rows;
  };
  projection(family.query, shape.query_width(), spec.query, spec.query_bias);
  projection(family.key, shape.kv_width(), spec.key, spec.key_bias);
  projection(family.value, shape.kv_width(), spec.value, spec.value_bias);
  spec.output = parts.matrix(family.attention_output, config.width, shape.query_width());
  spec.output_bias = parts.bias(family.attention_output, config.width);
  return spec;
}

LayerSpec assemble_layer(const ModelConfig& config, const Family& family, const Parts& parts) {
  return {.attention_norm = parts.norm(family.attention_norm),
          .attention = assemble_attention(config, family, parts),
          .ffn_norm = parts.norm(family.ffn_norm),
          .ffn = {.activation = config.activation,
                  .gate = parts.matrix(family.gate, config.neurons, config.width),
                  .up = parts.matrix(family.up, config.neurons, config.width),
                  .down = parts.matrix(family.down, config.width, config.neurons),
                  .up_bias = parts.bias(family.up, config.neurons),
                  .down_bias = parts.bias(family.down, config.width)}};
}

}  // namespace

void check_config(const ModelConfig& config) {
  const Family& family = find_family(config.architecture, config.format, config.origin);
  // The upper bounds are far above any real model's, and keep every product of sizes in range.
  const auto check = [&](std::string_view what, int64_t value, int64_t most, int64_t step = 1) {
    if (value < 1 || value > most) {
      bad_input("{}: the {} is {}, outside 1 to {}", config.origin, what, value, most);
    }
    if (value % step != 0) {
      bad_input("{}: the {} is {}; only multiples of {} are supported", config.origin, what, value,
                step);
    }
  };
  check("layer count", config.layers, 1024);
  check("embedding width", config.width, 1 << 16, kBlockWeights);
  check("feed-forward width", config.neurons, 1 << 20, kBlockWeights);
  check("KV head count", config.kv_heads, 1024);
  check("head count", config.heads, 1024, config.kv_heads);
  check("head width", config.head_width, AttentionShape::kMaxHeadWidth, 2);
  check("width of all heads", config.heads * config.head_width, 1 << 16, kBlockWeights);
  check("vocabulary size", config.vocabulary, 1 << 22);
  check("context length", config.context_limit, 1 << 30);
  if (!(config.norm_epsilon > 0 && config.norm_epsilon < 1)) {
    bad_input("{}: the norm epsilon is {}, outside 0 to 1", config.origin, config.norm_epsilon);
  }
  if (family.positions.empty() &&
      !(config.rope_base >= 1 && std::isfinite(static_cast<float>(config.rope_base)))) {
    bad_input("{}: the RoPE base is {}, which is not usable", config.origin, config.rope_base);
  }
}

Model assemble_model(const ModelConfig& config, TakeTensor take) {
  check_config(config);
  const Family& family = find_family(config.architecture, config.format, config.origin);
  const Parts parts(config, family, take, "");
  Model model{.architecture = config.architecture,
              .width = static_cast<size_t>(config.width),
              .vocabulary = static_cast<size_t>(config.vocabulary),
              .context_limit = static_cast<size_t>(config.context_limit),
              .norm_epsilon = static_cast<float>(config.norm_epsilon),
              .embedding = parts.table(family.embedding, config.vocabulary)};
  if (family.positions.empty()) {
    model.rope_base = static_cast<float>(config.rope_base);
  } else {
    model.positions = parts.table(family.positions, family.first_position + model.context_limit)
                          .some_rows(family.first_position, model.context_limit);
  }
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const std::string prefix = fmt::format("{}.{}.", family.layer_prefix, layer);
    model.layers.push_back(assemble_layer(config, family, Parts(config, family, take, prefix)));
  }
  model.output_norm = parts.norm(family.output_norm);
  if (!config.tied_embedding) {
    model.output = take(fmt::format("{}.weight", family.output), model.vocabulary, model.width);
  }
  return model;
}

void refuse_unused_tensors(const TensorTable& table) {
  if (table.entries.empty()) return;
  bad_input("{}: the tensor '{:.80}' belongs to a model variant that is not supported",
            table.file.string(), table.entries.begin()->first);
}

}  // namespace hearth
