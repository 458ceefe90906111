#pragma once

#include <cstddef>

#include "common/kernels/kv_cache.h"
#include "common/model/model.h"

namespace hearth {

// What a layer remembers of the sequences that pass through it, in bytes. The gateway hands out the
// numbers of pages, and the GPU worker holds the bytes.
struct StateSize {
  size_t per_page = 0;  // For kPageTokens positions of one sequence.
};

StateSize state_size(const LayerSpec& layer, KvType type);

// For one position in all layers.
size_t kv_token_bytes(const Model& model, KvType type);

}  // namespace hearth
