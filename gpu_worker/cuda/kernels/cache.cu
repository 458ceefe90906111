// Rotation, and writing to the KV cache.

#include <cmath>

#include "common/base/half.h"
#include "gpu_worker/cuda/kernels/cache.cuh"

namespace hearth::cuda {
namespace {

// One token's query or key, by a number that counts each token's queries and then its keys.
struct HeadVector {
  __device__ HeadVector(const CacheJob& job, unsigned number)
      : token(number / (job.heads + job.kv_heads)),
        is_query(number % (job.heads + job.kv_heads) < job.heads),
        head(number % (job.heads + job.kv_heads) - (is_query ? 0 : job.heads)),
        offset((token * (is_query ? job.heads : job.kv_heads) + head) * job.width) {}

  __device__ float* data(const CacheJob& job) const {
    return (is_query ? job.op.queries : job.op.keys) + offset;
  }

  unsigned token;
  bool is_query;
  unsigned head;
  unsigned offset;  // Also of a key's value.
};

struct TurnedPair {
  __device__ TurnedPair(const CacheJob& job, const HeadVector& vector, unsigned pair) {
    const auto [first, second] = job.op.pair(pair);
    const float cosine = job.op.rotations[vector.token * job.width + 2 * pair];
    const float sine = job.op.rotations[vector.token * job.width + 2 * pair + 1];
    const float x = vector.data(job)[first];
    const float y = vector.data(job)[second];
    components[0] = static_cast<unsigned>(first);
    components[1] = static_cast<unsigned>(second);
    const float growth =
        vector.is_query ? job.op.growth.at(job.op.places[vector.token].position) : 1;
    values[0] = (x * cosine - y * sine) * growth;
    values[1] = (y * cosine + x * sine) * growth;
  }

  __device__ void write(float* data) const {
    data[components[0]] = values[0];
    data[components[1]] = values[1];
  }

  unsigned components[2] = {};
  float values[2] = {};
};

// Where a key and its value go.
template <KvType kType>
struct CacheSlot {
  using Element = std::conditional_t<kType == KvType::kQ8, int8_t, uint16_t>;
  static constexpr unsigned kCount = kPack<kType>;

  __device__ static CacheSlot of(const CacheJob& job, const HeadVector& key) {
    const TokenPlace place = job.op.places[key.token];
    return {job.head(job.op.pages[place.page_list + place.position / kWarp], key.head),
            place.position % kWarp};
  }

  __device__ Element& key(unsigned i) const {
    return reinterpret_cast<Element*>(head)[(i / kCount * kWarp + slot) * kCount + i % kCount];
  }
  __device__ Element& value(const CacheJob& job, unsigned i) const {
    auto* values = reinterpret_cast<Element*>(head + job.values_at);
    return values[(slot / kCount * job.padded_width + i) * kCount + slot % kCount];
  }
  __device__ float& scale(unsigned scales_at, unsigned group) const {
    return reinterpret_cast<float*>(head + scales_at)[group * kWarp + slot];
  }

  std::byte* head;
  unsigned slot;
};

// Lets a NaN through.
__device__ __forceinline__ float saturated(float value) {
  return fabsf(value) > kLargestHalf ? copysignf(kLargestHalf, value) : value;
}

__device__ __forceinline__ uint16_t cached_half(float value) {
  return __half_as_ushort(__float2half_rn(saturated(value)));
}

__device__ __forceinline__ int8_t cached_code(float value, float largest) {
  return static_cast<int8_t>(__float2int_rn(saturated(value) * code_factor(largest)));
}

__device__ __forceinline__ float largest_in_warp(int bits) {
  return saturated(__int_as_float(reduce_lanes(bits, Larger())));
}

// A thread takes one pair of one head.
__global__ void __launch_bounds__(kBlock) store_halves_kernel(const CacheJob job) {
  const unsigned pairs = job.width / 2;
  const HeadVector vector(job, thread_number() / pairs);
  if (vector.token >= job.tokens) return;
  const TurnedPair turned(job, vector, thread_number() % pairs);
  if (vector.is_query) return turned.write(vector.data(job));
  const auto slot = CacheSlot<KvType::kF16>::of(job, vector);
#pragma unroll
  for (unsigned k = 0; k < 2; ++k) {
    const unsigned i = turned.components[k];
    const float value = job.op.values[vector.offset + i];
    const bool is_number = fabsf(value) >= 0;
    slot.key(i) = cached_half(is_number ? turned.values[k] : value);
    slot.value(job, i) = cached_half(is_number ? value : 0);
  }
}

// A warp takes one head, since a scale depends on many components.
__global__ void __launch_bounds__(kBlock) store_codes_kernel(const CacheJob job) {
  const unsigned lane = lane_number();
  const HeadVector vector(job, thread_number() / kWarp);
  if (vector.token >= job.tokens) return;
  for (unsigned pair = lane; pair < job.width / 2; pair += kWarp) {
    TurnedPair(job, vector, pair).write(vector.data(job));
  }
  if (vector.is_query) return;
  __syncwarp();

  const auto slot = CacheSlot<KvType::kQ8>::of(job, vector);
  const float* value = job.op.values + vector.offset;
  int value_bits = 0;
  for (unsigned group = 0; group * kWarp < job.width; ++group) {
    const unsigned i = group * kWarp + lane;
    const float key = i < job.width ? vector.data(job)[i] : 0;
    const float largest = largest_in_warp(size_bits(key));
    if (lane == 0) slot.scale(job.key_scales_at, group) = largest / 127;
    if (i < job.width) {
      slot.key(i) = cached_code(key, largest);
      value_bits = max(value_bits, size_bits(value[i]));
    }
  }
  const float largest = largest_in_warp(value_bits);
  if (lane == 0) slot.scale(job.value_scales_at, 0) = largest / 127;
  for (unsigned i = lane; i < job.width; i += kWarp) {
    slot.value(job, i) = cached_code(value[i], largest);
  }
}

}  // namespace

void rotate_and_store(cudaStream_t stream, const CacheJob& job) {
  const size_t vectors = size_t{job.tokens} * (job.heads + job.kv_heads);
  if (job.op.kv_type == KvType::kQ8) {
    launch(stream, Grid::for_threads(vectors * kWarp), store_codes_kernel, job);
  } else {
    launch(stream, Grid::for_threads(vectors * job.width / 2), store_halves_kernel, job);
  }
}

}  // namespace hearth::cuda
