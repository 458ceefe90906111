#pragma once

#include "common/kernels/kv_cache.h"
#include "gpu_worker/cuda/kernels/common.cuh"

// The KV cache on a card. Within KvLayout, in packs of 16 bytes:
//   keys    [padded_width / pack][kPageTokens][pack]   a lane reads one position's
//   values  [kPageTokens / pack][padded_width][pack]   a lane reads one component's
namespace hearth::cuda {

static_assert(kPageTokens == kWarp && kGroup == kWarp);

template <KvType kType>
inline constexpr unsigned kPack = kLoadBytes / KvLayout{kType}.element_bytes();

// An AttentionOp with its sizes in 32 bits.
struct CacheJob {
  AttentionOp op;
  unsigned tokens, heads, kv_heads, width;
  unsigned padded_width, values_at, key_scales_at, value_scales_at, head_bytes;  // From a KvLayout.

  static CacheJob of(const AttentionOp& op) {
    const auto narrow = [](size_t value) { return static_cast<unsigned>(value); };
    const KvLayout layout = op.layout();
    return {op,
            narrow(op.tokens),
            narrow(op.shape.heads),
            narrow(op.shape.kv_heads),
            narrow(layout.width),
            narrow(layout.padded_width()),
            narrow(layout.values_at()),
            narrow(layout.key_scales_at()),
            narrow(layout.value_scales_at()),
            narrow(layout.bytes())};
  }

  __device__ std::byte* head(unsigned page, unsigned kv_head) const {
    return op.cache + (size_t{page} * kv_heads + kv_head) * head_bytes;
  }
};

// Turns the queries in place, and puts the turned keys and the values in the cache.
void rotate_and_store(cudaStream_t stream, const CacheJob& job);

}  // namespace hearth::cuda
