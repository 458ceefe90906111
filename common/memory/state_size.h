#pragma once

#include <cstddef>

#include "common/kernels/kv_cache.h"
#include "common/model/model.h"

namespace hearth {

// A layer with a sliding window may keep a ring of pages for each sequence, in place of all of its
// pages. It then attends to this many tokens at a time, so that the ring need not hold a whole
// step.
inline constexpr size_t kRingTokens = 128;

constexpr size_t ring_pages(size_t window) {
  return ceil_div(window - 1 + kRingTokens, kPageTokens) + 1;
}

struct StateFormat {
  KvType kv_type = KvType::kF16;
  bool rings = false;
};

// What is remembered of the sequences, in bytes. The gateway hands out the numbers of pages and of
// state slots, and the GPU worker holds the bytes.
struct StateSize {
  size_t per_page = 0;  // For kPageTokens positions of one sequence.
  size_t per_slot = 0;  // For one sequence of any length: a recurrent state, or a ring.
};

StateSize state_size(const LayerSpec& layer, StateFormat format);
StateSize state_size(const Model& model, StateFormat format);  // Of all layers.

// What a recurrent layer holds of each token that may yet be rejected; 0 for any other.
size_t held_bytes(const LayerSpec& layer);

// That of every layer that has one, or 0.
size_t sliding_window(const Model& model);

}  // namespace hearth
