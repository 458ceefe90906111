#pragma once

// GCC 12 takes the intrinsics' own undefined operands for our mistakes.
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>

#define HEARTH_ISA avx512
#define HEARTH_TARGET "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni"
#define HEARTH_LANES 16
#include "common/kernels/simd/vectors.h"

// What a set adds to simd/vectors.h. The other sets have the same names.
namespace hearth::avx512 {

inline constexpr size_t kRegisters = 32;
inline constexpr int kFullRangeBias = 128;

// The tokens that share one pass over rows, or over a strip of `down`.
inline constexpr size_t kMaxRowTokens = 8;
inline constexpr size_t kMaxDownTokens = 4;

// The vectors of rows that share one pass over so many tokens.
constexpr size_t vectors_for(size_t /*tokens*/) { return 2; }

HEARTH_SIMD_INLINE __m512i raw(Bytes bytes) { return as<__m512i>(bytes); }
HEARTH_SIMD_INLINE __m128i load_128(const void* source) {
  return _mm_loadu_si128(static_cast<const __m128i*>(source));
}
HEARTH_SIMD_INLINE __m256i load_256(const void* source) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(source));
}

// c + a * b and c - a * b, rounded once.
HEARTH_SIMD_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
HEARTH_SIMD_INLINE Floats fnma(Floats a, Floats b, Floats c) { return _mm512_fnmadd_ps(a, b, c); }

HEARTH_SIMD_INLINE Ints dot(Ints sums, Bytes codes, Bytes inputs) {
  // GCC 12 copies the sums before and after each use of the intrinsic.
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(inputs));
  return sums;
}

HEARTH_SIMD_INLINE Floats to_floats(LaneHalves halves) {
  return _mm512_cvtph_ps(as<__m256i>(halves));
}
HEARTH_SIMD_INLINE LaneHalves narrow(Floats values) {
  return as<LaneHalves>(_mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}
HEARTH_SIMD_INLINE Ints widen(LaneHalves words) {
  return as<Ints>(_mm512_cvtepu16_epi32(as<__m256i>(words)));
}
HEARTH_SIMD_INLINE Ints load_signed_bytes(const void* source) {
  return as<Ints>(_mm512_cvtepi8_epi32(load_128(source)));
}

// The loads of rows fill each row's lanes from that row: with an element each, or one F16 for all.
template <typename T>
HEARTH_SIMD_INLINE T load_rows(const VectorRows& rows, size_t offset) {
  if constexpr (sizeof(T) == kVectorBytes) {
    return as<T>(_mm512_inserti64x4(_mm512_castsi256_si512(load_256(rows[0] + offset)),
                                    load_256(rows[1] + offset), 1));
  } else {
    return as<T>(_mm256_set_m128i(load_128(rows[1] + offset), load_128(rows[0] + offset)));
  }
}
HEARTH_SIMD_INLINE Ints signed_bytes_of_rows(const VectorRows& rows, size_t offset) {
  return as<Ints>(_mm512_cvtepi8_epi32(
      _mm_unpacklo_epi64(_mm_loadu_si64(rows[0] + offset), _mm_loadu_si64(rows[1] + offset))));
}
HEARTH_SIMD_INLINE LaneHalves half_of_rows(const VectorRows& rows, size_t offset) {
  return as<LaneHalves>(_mm256_set_m128i(_mm_set1_epi16(load<int16_t>(rows[1] + offset)),
                                         _mm_set1_epi16(load<int16_t>(rows[0] + offset))));
}

// The same lanes for each row.
template <typename T>
HEARTH_SIMD_INLINE T load_for_rows(const void* source) {
  return as<T>(_mm512_broadcast_i64x4(load_256(source)));
}

HEARTH_SIMD_INLINE std::array<float, kVectorRows> sum_rows(Floats values) {
  values += _mm512_shuffle_f32x4(values, values, 0xB1);
  values += _mm512_permute_ps(values, 0x4E);
  values += _mm512_movehdup_ps(values);
  return {values[0], values[kRowLanes]};
}

// In a table of 16 bytes.
HEARTH_SIMD_INLINE Bytes look_up(const void* table, Bytes codes) {
  return as<Bytes>(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load_128(table)), raw(codes)));
}

// A zip interleaves the first and the second halves of each block of 16 bytes.
HEARTH_SIMD_INLINE void zip_bytes(Bytes a, Bytes b, Bytes& low, Bytes& high) {
  low = as<Bytes>(_mm512_unpacklo_epi8(raw(a), raw(b)));
  high = as<Bytes>(_mm512_unpackhi_epi8(raw(a), raw(b)));
}
HEARTH_SIMD_INLINE void zip_pairs(Bytes a, Bytes b, Bytes& low, Bytes& high) {
  low = as<Bytes>(_mm512_unpacklo_epi16(raw(a), raw(b)));
  high = as<Bytes>(_mm512_unpackhi_epi16(raw(a), raw(b)));
}

// Puts the first blocks of four vectors first, then their second blocks, and so on.
template <typename T>
HEARTH_SIMD_INLINE void transpose_blocks(T* four) {
  __m512i halves[4];
  for (size_t i = 0; i < 4; i += 2) {
    halves[i] = _mm512_shuffle_i32x4(as<__m512i>(four[i]), as<__m512i>(four[i + 1]), 0x44);
    halves[i + 1] = _mm512_shuffle_i32x4(as<__m512i>(four[i]), as<__m512i>(four[i + 1]), 0xEE);
  }
  for (size_t i = 0; i < 2; ++i) {
    four[2 * i] = as<T>(_mm512_shuffle_i32x4(halves[i], halves[i + 2], 0x88));
    four[2 * i + 1] = as<T>(_mm512_shuffle_i32x4(halves[i], halves[i + 2], 0xDD));
  }
}

// From planes of kBits words for each group, the word that holds each lane's quad.
template <int kBits>
HEARTH_SIMD_INLINE Words repeat_plane(const std::byte* plane) {
  constexpr Words kLane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const __m512i words = kBits == 4 ? _mm512_castsi256_si512(load_256(plane))
                                   : _mm512_castsi128_si512(load_128(plane));
  return as<Words>(_mm512_permutexvar_epi32(as<__m512i>(kLane / 8 * kBits + kLane % kBits), words));
}

}  // namespace hearth::avx512

#include "common/kernels/simd/dot_products.h"
