#pragma once

#define HEARTH_ISA avx2
#define HEARTH_TARGET "avx2,fma,f16c"
#define HEARTH_SUMS_PAIRS true
#include "common/kernels/simd/vectors_256.h"

// With no instruction for dot products, they go through 16-bit sums of two products each.
namespace hearth::avx2 {

using Shorts [[gnu::vector_size(kVectorBytes)]] = uint16_t;

inline constexpr int kFullRangeBias = 0;
inline constexpr size_t kMaxRowTokens = 4;
inline constexpr size_t kMaxDownTokens = 1;
constexpr size_t vectors_for(size_t tokens) { return 4 / tokens; }

// Keeps the compiler from regrouping a chain of integer sums, which makes it spill them.
template <typename T>
HEARTH_SIMD_INLINE T pinned(T value) {
  __asm__("" : "+x"(value));
  return value;
}

HEARTH_SIMD_INLINE Shorts pair_products(Bytes codes, Bytes inputs) {
  return as<Shorts>(_mm256_maddubs_epi16(raw(codes), raw(inputs)));
}

template <bool kFullRange>
struct CodeBytes {
  HEARTH_SIMD_INLINE static CodeBytes of(Bytes bytes) { return {bytes}; }
  HEARTH_SIMD_INLINE Shorts times(Bytes inputs) const { return pair_products(codes, inputs); }

  Bytes codes;
};

// One side must be unsigned, so the value's sign moves to the input.
template <>
struct CodeBytes<true> {
  HEARTH_SIMD_INLINE static CodeBytes of(Bytes bytes) {
    return {bytes, as<Bytes>(_mm256_abs_epi8(raw(bytes)))};
  }
  HEARTH_SIMD_INLINE Shorts times(Bytes inputs) const {
    return pair_products(sizes, as<Bytes>(_mm256_sign_epi8(raw(inputs), raw(values))));
  }

  Bytes values, sizes;
};

struct ProductSum {
  template <bool kFullRange>
  HEARTH_SIMD_INLINE void add(const CodeBytes<kFullRange>& codes, Bytes inputs, bool starts_run) {
    narrow = starts_run ? codes.times(inputs) : pinned(narrow + codes.times(inputs));
  }
  HEARTH_SIMD_INLINE void end_run() {
    sums = pinned(sums + as<Ints>(_mm256_madd_epi16(as<__m256i>(narrow), _mm256_set1_epi16(1))));
  }

  Ints sums;
  Shorts narrow;
};

}  // namespace hearth::avx2
