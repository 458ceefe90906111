#pragma once

#include <algorithm>
#include <cstddef>

#include "common/base/arithmetic.h"
#include "common/kernels/kv_cache.h"
#include "common/kernels/layout.h"
#include "common/model/model.h"

// What things take on a GPU. The gateway plans with these sizes, and the GPU worker allocates them.
namespace hearth {

// A step of more tokens than this is long: matrix products beat reading the weights per token.
inline constexpr size_t kShortStepTokens = 32;

// Warps that attention is cut into when there are few tokens: enough for the largest cards.
inline constexpr size_t kAttentionTasks = 2048;

// Lent pieces in VRAM at once: one is computed on while the next arrives.
inline constexpr size_t kBorrowSlots = 2;

// Allocations start on cuBLAS's preferred boundary, and have a gap in which a sanitizer can watch.
inline constexpr size_t kVramAlignment = 256;

constexpr size_t vram_allocation(size_t bytes) {
  return round_up(bytes, kVramAlignment) + kVramAlignment;
}

// Floats for each token in those of a step's buffers that differ by architecture.
struct BufferWidths {
  size_t queries = 0;  // After attention, these hold a predictor's or the head's narrow values.
  size_t branch = 0;   // For an output that is not added to the residual as it comes.
  size_t rotations = 0;

  static BufferWidths of(const Model& model) {
    BufferWidths widths{std::max(model.width, model.embedding.columns)};
    for (const LayerSpec& layer : model.layers) {
      const AttentionShape& shape = std::get<AttentionSpec>(layer.mixer).shape;
      widths.queries = std::max({widths.queries, shape.query_width(), layer.reduce.rows});
      widths.rotations = model.ropes.size() * shape.head_width;
      if (layer.has_branch()) widths.branch = model.width;
    }
    return widths;
  }
};

// The largest sizes that one operation sees.
struct WorkShape {
  size_t tokens = 0;
  size_t width = 0;  // Of any matrix's input.
  size_t neurons = 0;
  size_t head_width = 0;

  static WorkShape of(const Model& model, size_t tokens) {
    WorkShape shape{.tokens = tokens, .width = BufferWidths::of(model).queries};
    for (const LayerSpec& layer : model.layers) {
      shape.neurons = std::max(shape.neurons, std::get<FfnSpec>(layer.feed_forward).neurons());
      shape.head_width =
          std::max(shape.head_width, std::get<AttentionSpec>(layer.mixer).shape.head_width);
    }
    return shape;
  }

  // Operations cut their work to fit this. It is ample for the least that each can do, and lets a
  // matrix product take up to 2,048 rows, beyond which it gains little.
  size_t scratch_bytes() const {
    const size_t padded = round_up(width, kTile);
    const size_t rows = std::min<size_t>(round_up(neurons, kGroup), 2048);
    const size_t products = tokens * (6 * padded + 8) + rows * (2 * padded + 10 * tokens);
    const size_t one_token_ffn = 4 * (2 * neurons + ceil_div(neurons, kTile) * width);
    const size_t attention = 4 * kAttentionTasks * (head_width + 2);
    return std::max(products + one_token_ffn, attention) + 16 * kVramAlignment;
  }

  // cuBLAS wants at least 16 KiB, and 4 MiB suits most cards.
  size_t blas_bytes() const { return std::clamp<size_t>(scratch_bytes() / 8, 16 << 10, 4 << 20); }

  // What a device takes before it holds anything.
  size_t device_bytes(size_t borrow_slot_bytes) const {
    return vram_allocation(scratch_bytes()) + vram_allocation(blas_bytes()) +
           vram_allocation(kVramAlignment) + kBorrowSlots * vram_allocation(borrow_slot_bytes);
  }
};

}  // namespace hearth
