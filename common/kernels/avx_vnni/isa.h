#pragma once

#define HEARTH_ISA avx_vnni
#define HEARTH_TARGET "avx2,fma,f16c,avxvnni"
#include "common/kernels/simd/vectors_256.h"

namespace hearth::avx_vnni {

inline constexpr int kFullRangeBias = 128;
inline constexpr size_t kMaxRowTokens = 4;
inline constexpr size_t kMaxDownTokens = 2;
constexpr size_t vectors_for(size_t tokens) { return tokens < 4 ? 4 : 2; }

HEARTH_SIMD_INLINE Ints dot(Ints sums, Bytes codes, Bytes inputs) {
  // GCC 12 copies the sums before and after each use of the intrinsic.
  __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(codes), "x"(inputs));
  return sums;
}

}  // namespace hearth::avx_vnni

#include "common/kernels/simd/dot_products.h"
