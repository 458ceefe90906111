#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "common/memory/work_shape.h"
#include "common/model/model.h"
#include "common/neurons/neuron_set.h"
#include "common/neurons/selection.h"

// What a Device computes. Pointers are device addresses, and activations are [tokens][width].
namespace hearth {

// A LayerNorm, or with no bias an RMS norm. With no gain it only copies. Without `rows`, `out` may
// be `in`.
struct NormOp {
  const float* in = nullptr;
  const uint32_t* rows = nullptr;  // Which tokens of `in` to take; null for the first ones.
  const float* gain = nullptr;
  float epsilon = 0;
  size_t tokens = 0;
  size_t width = 0;  // A multiple of 4.
  float* out = nullptr;
  const float* bias = nullptr;
  bool accumulate = false;  // With a gain: adds to `out` instead of overwriting it.
};

// Adds one vector to each token.
struct BiasOp {
  const float* bias = nullptr;
  size_t tokens = 0;
  size_t width = 0;
  float* sums = nullptr;
};

// Up to three matrices times the same inputs.
struct MultiplyOp {
  struct Product {
    RowMatrix matrix;
    float* out = nullptr;
    const float* bias = nullptr;  // A value for each row, or null.
  };

  const float* in = nullptr;
  size_t tokens = 0;
  size_t count = 1;
  std::array<Product, 3> products{};
  bool accumulate = false;  // Adds to `out` instead of overwriting it.
};

struct TokenPlace {
  uint32_t position;
  uint32_t page_list;  // Where its sequence's KV pages start in AttentionOp::pages.
};

// Rotates queries and keys, stores keys and values in the cache, and has each token attend to its
// sequence up to itself. Earlier tokens of that sequence may be in the same operation.
struct AttentionOp {
  AttentionShape shape;
  RopePairs rope_pairs = RopePairs::kAdjacent;
  size_t tokens = 0;
  const TokenPlace* places = nullptr;
  const uint32_t* pages = nullptr;
  const float* rotations = nullptr;  // [tokens][head_width / 2][cosine, sine]
  float* queries = nullptr;          // May be overwritten.
  float* keys = nullptr;             // May be overwritten.
  const float* values = nullptr;
  std::byte* cache = nullptr;  // [pages][kv_heads], each a KvLayout.
  float* out = nullptr;
  size_t unpaired = 0;     // A head's last components, which pair with their neighbours regardless.
  size_t window = 0;       // The most positions that a token sees, itself included; 0 for all.
  float score_factor = 1;  // Beside 1 / sqrt(head_width).
  KvType kv_type = KvType::kF16;

  KvLayout layout() const { return {kv_type, shape.head_width}; }

  float score_scale() const {
    return score_factor / std::sqrt(static_cast<float>(shape.head_width));
  }

  // The two components that rotation `i` turns.
  constexpr std::pair<size_t, size_t> pair(size_t i) const {
    const size_t half = (shape.head_width - unpaired) / 2;
    if (rope_pairs == RopePairs::kHalves && i < half) return {i, i + half};
    return {2 * i, 2 * i + 1};
  }
};

// Which of some neurons each token runs.
struct NeuronChoice {
  const uint32_t* sparse = nullptr;  // [tokens]. A token with 0 here, or with null, runs them all.
  const float* scores = nullptr;     // A predictor's. If null, tokens select by Thresholding.
  size_t score_stride = 0;           // From one token to the next.
  float threshold = 0;

  constexpr bool cuts() const { return sparse != nullptr && scores == nullptr; }

  constexpr Selection::Kind kind(size_t token) const {
    if (sparse == nullptr || sparse[token] == 0) return Selection::Kind::kAll;
    return scores != nullptr ? Selection::Kind::kList : Selection::Kind::kThreshold;
  }

  // NaN selects too, since it must reach the output.
  constexpr bool selects(size_t token, size_t neuron) const {
    return scores == nullptr || kind(token) == Selection::Kind::kAll ||
           !(scores[token * score_stride + neuron] <= threshold);
  }

  NeuronChoice from_token(size_t first) const {
    if (sparse == nullptr) return *this;
    return {sparse + first, scores == nullptr ? nullptr : scores + first * score_stride,
            score_stride, threshold};
  }
};

// Adds the neurons' share of the FFN's output to `sums`.
struct FfnOp {
  NeuronSet neurons;
  const float* in = nullptr;
  NeuronChoice choice;
  size_t tokens = 0;
  bool no_skip = false;
  float* sums = nullptr;
};

// Copies values to shared memory and, for a CPU worker, writes each token's selection there.
struct PublishOp {
  const float* values = nullptr;
  std::span<float> shared;
  NeuronChoice choice;
  size_t neurons = 0;
  std::span<SharedSelection> selections;  // One per token, or none.
  std::span<uint32_t> lists;              // An equal part, of at least `neurons`, for each of them.
};

}  // namespace hearth
