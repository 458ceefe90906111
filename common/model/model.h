#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/model/activation.h"
#include "common/model/rope.h"
#include "common/model/tensor.h"

namespace hearth {

// Which two components of a head turn together.
enum class RopePairs {
  kAdjacent,  // 2i and 2i + 1
  kHalves,    // i and i + Rope::width / 2
};

struct AttentionShape {
  static constexpr size_t kMaxHeadWidth = 512;

  size_t heads = 0;
  size_t kv_heads = 0;
  size_t head_width = 0;

  size_t query_width() const { return heads * head_width; }
  size_t kv_width() const { return kv_heads * head_width; }
};

// (x - mean) / sqrt(variance + epsilon) * gain + bias, or with no bias, x / rms(x) * gain.
struct NormSpec {
  Tensor gain, bias;      // With no gain, the model has no such norm.
  float gain_offset = 0;  // Added to the stored gain.
};

struct AttentionSpec {
  AttentionShape shape;
  RopePairs rope_pairs = RopePairs::kAdjacent;
  Tensor query, key, value, output;
  Tensor query_bias, key_bias, value_bias, output_bias;  // These may be absent.
  NormSpec query_norm, key_norm;                         // Of each head, before it turns.
  size_t rope = 0;                                       // In Model::ropes.
  size_t window = 0;       // The most positions that a token sees, itself included; 0 for all.
  float score_factor = 1;  // Beside 1 / sqrt(head_width).
};

// down · (activation(gate · x) * (up · x)), or with no gate, down · activation(up · x + up_bias),
// plus down_bias. Neuron i is row i of gate and up, and column i of down.
struct FfnSpec {
  Activation activation = Activation::kSilu;
  Tensor gate, up, down;
  Tensor up_bias, down_bias;  // These may be absent. A gated FFN has no up_bias.

  size_t neurons() const { return up.rows; }
  size_t width() const { return up.columns; }
  bool gated() const { return gate.present(); }

  // The matrix whose product goes through the activation.
  const Tensor& activated() const { return gated() ? gate : up; }
};

// How a layer's two branches join the residual x.
enum class Wiring {
  // x += attention(attention_norm(x)), and then x += ffn(ffn_norm(x)).
  kPreNorm,
  // The same, with each branch's output through a norm of its own.
  kSandwich,
  // x += attention(attention_norm(x)) + ffn(ffn_norm(x)). ffn_norm may serve both.
  kParallel,
  // x = attention_norm(x + attention(x)), and then x = ffn_norm(x + ffn(x)).
  kPostNorm,
};

struct LayerSpec {
  NormSpec attention_norm;
  AttentionSpec attention;
  NormSpec ffn_norm;
  FfnSpec ffn;
  Wiring wiring = Wiring::kPreNorm;
  NormSpec attention_output_norm, ffn_output_norm;  // For kSandwich.
  Tensor reduce, expand;                            // A PowerInfer file's predictor; see Predictor.

  // Whether the FFN's output is summed apart, and joins the residual only when it is whole.
  bool has_branch() const { return wiring == Wiring::kSandwich || wiring == Wiring::kParallel; }

  // Its norms and biases, any of which may be absent.
  std::vector<const Tensor*> vectors() const;
};

// A model as data: its numbers, and where its tensors lie. A plain value that holds no weights.
struct Model {
  std::string architecture;
  size_t width = 0;
  size_t vocabulary = 0;
  size_t context_limit = 0;
  bool dynamic_rope = false;  // Beyond the limit its rotation would change with the text's length.
  float norm_epsilon = 0;
  std::vector<Rope> ropes;  // At least one.
  Tensor embedding;
  float embedding_scale = 1;
  Tensor positions;  // If present, row i is added to the embedding at position i.
  // If present, these go from a narrower embedding to `width`, and back before the output head.
  Tensor project_in, project_out;
  std::vector<LayerSpec> layers;
  NormSpec output_norm;
  std::optional<Tensor> output;   // Absent where the embedding serves as the output head too.
  float predictor_threshold = 0;  // The least score that the file's own predictors select.
  Tensor output_bias;             // If present, it is added to the logits.
  float logit_cap = 0;            // If not 0, a logit x becomes cap * tanh(x / cap).
  std::vector<Tensor> stored;     // Every tensor again, whole and as its file lists it.

  const Tensor& output_head() const { return output ? *output : embedding; }
  bool has_predictors() const { return layers[0].reduce.present(); }
  // Of what turns tokens into the first layer's input, which stays in RAM.
  size_t input_bytes() const {
    return embedding.loaded_bytes() + positions.loaded_bytes() + project_in.loaded_bytes();
  }
  size_t neurons() const;
  size_t parameters() const;
  size_t loaded_bytes() const;

  // Every tensor that is present, in a fixed order.
  std::vector<const Tensor*> tensors() const;

  // Its numbers and its tensors' shapes and types, as text. Profiles store a hash of it.
  std::string structure() const;

  // Changes if any of its numbers or files does, by their size and time. Not for storing.
  uint64_t version() const;
};

// What a process needs in order to open the same model as another.
struct ModelSource {
  std::filesystem::path path;       // A GGUF file or a Hugging Face folder,
  std::string synthetic_shape;      // or the name of a shape to fill with random weights.
  std::optional<WeightType> quant;  // What float matrices become at load.
};

// Reads headers only. A model that Hearth could not run exactly is bad input.
Model open_model(const ModelSource& source);

// Checks a Hugging Face config.json alone, so that a model can be refused before its download.
void check_model_config(const std::filesystem::path& config_json);

}  // namespace hearth
