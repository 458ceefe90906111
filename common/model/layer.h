#pragma once

#include <cmath>
#include <cstddef>
#include <optional>
#include <variant>
#include <vector>

#include "common/model/activation.h"
#include "common/model/delta_net_shape.h"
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
  std::vector<const Tensor*> pooled;   // Vectors that lie with an expert's matrices.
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
  float gain_offset = 0;  // Added to the stored gain,
  float gain_factor = 1;  // which is then multiplied by this.
};

// Mistral 3 sharpens its scores each time that the position passes a multiple of `span`. A plain
// value, whose function CUDA kernels may call.
struct QueryGrowth {
  float rate = 0;
  uint32_t span = 1;

  constexpr float at(uint32_t position) const {
    const uint32_t passed = position / span;
    return rate == 0 ? 1 : 1 + rate * logf(1 + static_cast<float>(passed));
  }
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
  QueryGrowth growth;
  // Each head's values go through a norm with no gain. With no `value`, they are the keys before
  // theirs.
  bool normalizes_values = false;
  Tensor gate;   // If present, the heads' results are multiplied by sigmoid(gate · x).
  Tensor sinks;  // If present, each head has one more score, which has no value.

  PartTensors tensors() const {
    return {{&query, &key, &value, &output, &gate},
            {&query_bias, &key_bias, &value_bias, &output_bias, &sinks},
            {&query_norm.gain, &key_norm.gain}};
  }
};

// Queries, keys and values go through a causal convolution and SiLU, and the first two are scaled
// to length 1. Then for each token, a value head's matrix S decays, and learns its value:
//   S += k (beta (v - Sᵀk))ᵀ, and the result is norm(Sᵀq / sqrt(key_width)) * silu(gate · x).
struct DeltaNetSpec {
  DeltaNetShape shape;
  Tensor query, key, value, gate, output;
  Tensor beta, alpha;       // A row for each value head: for sigmoid(beta · x), and for its decay.
  Tensor convolution;       // [channels][taps], the oldest token first.
  Tensor rates, step_bias;  // For DeltaNetShape::decay(rate, alpha · x + step_bias).
  bool rates_are_logs = false;  // A rate is -exp() of what is stored.
  NormSpec norm;

  PartTensors tensors() const {
    return {{&query, &key, &value, &gate, &beta, &alpha, &output},
            {&convolution, &rates, &step_bias},
            {&norm.gain}};
  }
};

// down · (activation(gate · x) * (up · x)), or with no gate, down · activation(up · x + up_bias),
// plus down_bias. Neuron i is row i of gate and up, and column i of down.
struct FfnSpec {
  Activation activation = Activation::kSilu;
  Tensor gate, up, down;
  Tensor up_bias, down_bias;  // These may be absent. A gated FFN has no up_bias,
  Tensor gate_bias;           // but an expert may have that and this, each as a column.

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
  Tensor selection_bias;  // This and the rest may be absent.
  Tensor bias;            // Of the logits.
  Tensor expert_scales;   // Each multiplies its expert's weight.
  NormSpec norm;          // With one, it reads the residual, and not the experts' input.
};

// A mixture of experts: the weighted sum of the few small FFNs that the router picks for a token.
struct ExpertsSpec {
  RouterSpec router;
  std::vector<FfnSpec> experts;   // Gated, and alike in shape and type.
  std::optional<FfnSpec> shared;  // An expert that every token runs, with a weight of 1,
  Tensor shared_gate;             // or if this row is present, of sigmoid(shared_gate · x).
  Tensor down_biases;             // If present, a row for each expert.
  // Gemma 4's shared expert runs apart: from the residual, through norms of its own. The picked
  // experts' sum has one too.
  NormSpec shared_norm, shared_output_norm, output_norm;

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
using MixerSpec = std::variant<AttentionSpec, DeltaNetSpec>;
using FeedForwardSpec = std::variant<FfnSpec, ExpertsSpec>;

struct LayerSpec {
  MixerSpec mixer;
  FeedForwardSpec feed_forward;
  LayerNorms norms;
  Wiring wiring = Wiring::kPreNorm;
  Tensor reduce, expand;  // A PowerInfer file's predictor; see Predictor.
  Tensor output_scale;    // With kSandwich: one number that multiplies the output, if present.

  // Whether the FFN's output is summed apart, and joins the residual only when it is whole.
  bool has_branch() const { return wiring == Wiring::kSandwich || wiring == Wiring::kParallel; }

  // Those of the mixer and then of the feed-forward part, any of which may be absent.
  std::vector<const Tensor*> matrices() const;
  // Its norms, biases and routers, any of which may be absent.
  std::vector<const Tensor*> vectors() const;
  // Those that lie with its experts.
  std::vector<const Tensor*> pooled_vectors() const;
};

}  // namespace hearth
