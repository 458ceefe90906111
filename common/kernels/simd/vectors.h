#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// This folder's kernels are written once, on the compiler's vector types, and built once for each
// instruction set. That set's isa.h names a namespace and a target, includes this file, and adds
// what has no portable form.
//
// The target is given per function and not per file: with -mavx2, the linker could pick this
// folder's copy of a standard library function for code that must run on any CPU.
#define HEARTH_SIMD __attribute__((target(HEARTH_TARGET), flatten, noinline))
#define HEARTH_SIMD_INLINE __attribute__((target(HEARTH_TARGET), always_inline)) inline
#define HEARTH_UNROLL _Pragma("GCC unroll 16")

namespace hearth::HEARTH_ISA {

inline constexpr size_t kLanes = HEARTH_LANES;
inline constexpr size_t kVectorBytes = 4 * kLanes;
inline constexpr size_t kCacheLine = 64;

// Places in memory, far apart, that a thread reads side by side. On Zen 3, four bring a quarter
// more bytes a second than one, and eight bring fewer again.
inline constexpr size_t kMemoryStreams = 4;

using Floats [[gnu::vector_size(kVectorBytes)]] = float;
using Ints [[gnu::vector_size(kVectorBytes)]] = int32_t;
using Words [[gnu::vector_size(kVectorBytes)]] = uint32_t;
using Bytes [[gnu::vector_size(kVectorBytes)]] = uint8_t;
// Narrow vectors, with an element for each lane.
using LaneHalves [[gnu::vector_size(2 * kLanes)]] = uint16_t;
using LaneBytes [[gnu::vector_size(kLanes)]] = int8_t;

// A tile has 8 lanes. A wider vector holds the same tile of several rows, and a narrower one a
// part of a tile.
inline constexpr size_t kRowLanes = kLanes < 8 ? kLanes : 8;
inline constexpr size_t kVectorRows = kLanes / kRowLanes;
using VectorRows = std::array<const std::byte*, kVectorRows>;

template <typename T>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  T value;
};

template <typename T>
HEARTH_SIMD_INLINE T load(const void* source) {
  return static_cast<const Unaligned<T>*>(source)->value;
}

template <typename T>
HEARTH_SIMD_INLINE void store(void* target, T value) {
  static_cast<Unaligned<T>*>(target)->value = value;
}

template <typename To, typename From>
HEARTH_SIMD_INLINE To as(From value) {
  return __builtin_bit_cast(To, value);
}

// Taking zero away keeps the sign of a zero, where adding it would not.
HEARTH_SIMD_INLINE Floats splat(float value) { return value - Floats{}; }
HEARTH_SIMD_INLINE Ints splat(int32_t value) { return value - Ints{}; }

HEARTH_SIMD_INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }

HEARTH_SIMD_INLINE void prefetch(const void* address) { __builtin_prefetch(address); }

// For what is not needed soon enough to stay in L1.
HEARTH_SIMD_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

}  // namespace hearth::HEARTH_ISA
