#pragma once

#include "common/model/grids.h"
#include "gpu_worker/cuda/kernels/codes.cuh"

namespace hearth::cuda {

// Lanes read it at scattered places, which L1 serves better than constant memory.
static __device__ const auto kDeviceGrids = kGrids;

// Eight weights of a grid type.
template <WeightType kType>
struct GridRun {
  // Run `number` of group `i` of the scales, from that group's word of indices and its signs.
  template <typename Scales>
  __device__ __forceinline__ GridRun(unsigned indices, unsigned signs, const Scales& scales,
                                     unsigned i, unsigned number) {
    constexpr Coding kCoding = coding_of(kType);
    const GridGroup group{signs, scales.word(i)};
    const unsigned codes = group.run(kCoding, kDeviceGrids.data(), indices, number);
    front = static_cast<int>(table_quad<kType>(codes & 15 * kEachByte));
    back = static_cast<int>(table_quad<kType>(codes >> 4 & 15 * kEachByte));
    scale = scales.with(group.sub_scales(kCoding), i, number / 2).scale;
  }

  // Times two quads of input codes.
  __device__ __forceinline__ float dot(unsigned x, unsigned y) const {
    return scale * static_cast<float>(
                       __dp4a(back, static_cast<int>(y), __dp4a(front, static_cast<int>(x), 0)));
  }

  __device__ __forceinline__ float weight(unsigned i) const {
    return scale * static_cast<float>(static_cast<int8_t>((i < 4 ? front : back) >> i % 4 * 8));
  }

  int front, back;  // Their values, as signed bytes.
  float scale;
};

// A word of four neighbouring columns of a group of `down`.
__device__ __forceinline__ uint4 grid_words(const DownMatrix& down, unsigned group, unsigned word,
                                            unsigned column) {
  return load_weights(down.sub_scales(group) + 4 * (word * down.width + column));
}

}  // namespace hearth::cuda
