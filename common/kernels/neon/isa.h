#pragma once

#include <arm_neon.h>

#define HEARTH_ISA neon
#define HEARTH_TARGET "arch=armv8.2-a+dotprod"
#define HEARTH_LANES 4
#include "common/kernels/simd/vectors.h"

// avx512/isa.h says what each function does.
namespace hearth::neon {

inline constexpr size_t kRegisters = 32;
inline constexpr int kFullRangeBias = 0;
inline constexpr size_t kMaxRowTokens = 4;
inline constexpr size_t kMaxDownTokens = 4;
constexpr size_t vectors_for(size_t tokens) { return tokens < 4 ? 4 : 2; }

HEARTH_SIMD_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
HEARTH_SIMD_INLINE Floats fnma(Floats a, Floats b, Floats c) { return vfmsq_f32(c, a, b); }

HEARTH_SIMD_INLINE Ints dot(Ints sums, Bytes codes, Bytes inputs) {
  return vdotq_s32(sums, as<int8x16_t>(codes), as<int8x16_t>(inputs));
}

HEARTH_SIMD_INLINE Floats to_floats(LaneHalves halves) {
  return vcvt_f32_f16(as<float16x4_t>(halves));
}
HEARTH_SIMD_INLINE LaneHalves narrow(Floats values) { return as<LaneHalves>(vcvt_f16_f32(values)); }
HEARTH_SIMD_INLINE Ints widen(LaneHalves words) { return as<Ints>(vmovl_u16(words)); }
HEARTH_SIMD_INLINE Ints load_signed_bytes(const void* source) {
  return vmovl_s16(vget_low_s16(vmovl_s8(as<int8x8_t>(vdup_n_u32(load<uint32_t>(source))))));
}

template <typename T>
HEARTH_SIMD_INLINE T load_rows(const VectorRows& rows, size_t offset) {
  return load<T>(rows[0] + offset);
}
HEARTH_SIMD_INLINE Ints signed_bytes_of_rows(const VectorRows& rows, size_t offset) {
  return load_signed_bytes(rows[0] + offset);
}
HEARTH_SIMD_INLINE LaneHalves half_of_rows(const VectorRows& rows, size_t offset) {
  return vdup_n_u16(load<uint16_t>(rows[0] + offset));
}
template <typename T>
HEARTH_SIMD_INLINE T load_for_rows(const void* source) {
  return load<T>(source);
}

HEARTH_SIMD_INLINE std::array<float, kVectorRows> sum_rows(Floats values) {
  return {vaddvq_f32(values)};
}

HEARTH_SIMD_INLINE Bytes look_up(const void* table, Bytes codes) {
  return vqtbl1q_u8(load<Bytes>(table), codes);
}

HEARTH_SIMD_INLINE void zip_bytes(Bytes a, Bytes b, Bytes& low, Bytes& high) {
  low = vzip1q_u8(a, b);
  high = vzip2q_u8(a, b);
}
HEARTH_SIMD_INLINE void zip_pairs(Bytes a, Bytes b, Bytes& low, Bytes& high) {
  low = as<Bytes>(vzip1q_u16(as<uint16x8_t>(a), as<uint16x8_t>(b)));
  high = as<Bytes>(vzip2q_u16(as<uint16x8_t>(a), as<uint16x8_t>(b)));
}

// A vector is one block.
template <typename T>
HEARTH_SIMD_INLINE void transpose_blocks(T* /*four*/) {}

template <int kBits>
HEARTH_SIMD_INLINE Words repeat_plane(const std::byte* plane) {
  if constexpr (kBits == 4) return load<Words>(plane);
  if constexpr (kBits == 2) return as<Words>(vdupq_n_u64(load<uint64_t>(plane)));
  return vdupq_n_u32(load<uint32_t>(plane));
}

}  // namespace hearth::neon

#include "common/kernels/simd/dot_products.h"
