#pragma once

#include <cstddef>
#include <optional>
#include <variant>
#include <vector>

#include "common/model/activation.h"
#include "common/model/routing.h"
#include "common/model/tensor.h"

// A layer as data. It is a mixer, which carries information between tokens, and then a feed-forward
// part, which works on each token alone. These are plain values that hold no weights.
namespace hearth {

// The tensors of a mixer or a feed-forward part, as views into it. Any may be absent.
struct PartTensors {
  std::vector<const Tensor*> matrices;
  std::vector<const Tensor*> biases;
  std::vector<const Tensor*> norms;
  std::vector<const Tensor*> routers;  // Small matrices that are loaded as floats, like those.
};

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

  PartTensors tensors() const {
    return {{&query, &key, &value, &output},
            {&query_bias, &key_bias, &value_bias, &output_bias},
            {&query_norm.gain, &key_norm.gain}};
  }
};

// down · (activation(gate · x) * (up · x)), or with no gate, down · activation(up · x + up_bias),
// plus down_bias. Neuron i is row i of gate and up, and column i of down.
struct FfnSpec {
  Activation activation = Activation::kSilu;
  Tensor gate, up, down;
  Tensor up_bias, down_bias;  // These may be absent. A gated FFN has no up_bias.

  size_t neurons() const { return up.rows; }
  size_t width() const { return up.columns; }
  std::vector<uint32_t> every_neuron() const;
  bool gated() const { return gate.present(); }

  // The matrix whose product goes through the activation.
  const Tensor& activated() const { return gated() ? gate : up; }
  PartTensors tensors() const { return {{&gate, &up, &down}, {&up_bias, &down_bias}}; }
};

struct RouterSpec {
  Routing routing;
  Tensor matrix;          // A row for each expert.
  Tensor selection_bias;  // May be absent.
};

// A mixture of experts: the weighted sum of the few small FFNs that the router picks for a token.
struct ExpertsSpec {
  RouterSpec router;
  std::vector<FfnSpec> experts;   // Gated, with no biases, and alike in shape and type.
  std::optional<FfnSpec> shared;  // An expert that every token runs, with a weight of 1,
  Tensor shared_gate;             // or if this row is present, of sigmoid(shared_gate · x).

  PartTensors tensors() const;
};

// How a layer's two branches join the residual x.
enum class Wiring {
  // x += mixer(norms.mixer(x)), and then x += ffn(norms.ffn(x)).
  kPreNorm,
  // The same, with each branch's output through a norm of its own.
  kSandwich,
  // x += mixer(norms.mixer(x)) + ffn(norms.ffn(x)). norms.ffn may serve both.
  kParallel,
  // x = norms.mixer(x + mixer(x)), and then x = norms.ffn(x + ffn(x)).
  kPostNorm,
};

struct LayerNorms {
  NormSpec mixer, ffn;
  NormSpec mixer_output, ffn_output;  // For kSandwich.
};

// A new kind of layer is a new alternative here. The compiler then names each visitor that lacks
// it.
using MixerSpec = std::variant<AttentionSpec>;
using FeedForwardSpec = std::variant<FfnSpec, ExpertsSpec>;

struct LayerSpec {
  MixerSpec mixer;
  FeedForwardSpec feed_forward;
  LayerNorms norms;
  Wiring wiring = Wiring::kPreNorm;
  Tensor reduce, expand;  // A PowerInfer file's predictor; see Predictor.

  // Whether the FFN's output is summed apart, and joins the residual only when it is whole.
  bool has_branch() const { return wiring == Wiring::kSandwich || wiring == Wiring::kParallel; }

  // Those of the mixer and then of the feed-forward part, any of which may be absent.
  std::vector<const Tensor*> matrices() const;
  // Its norms, biases and routers, any of which may be absent.
  std::vector<const Tensor*> vectors() const;
};

}  // namespace hearth
