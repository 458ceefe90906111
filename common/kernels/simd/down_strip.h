#pragma once

#include "common/kernels/inputs.h"
#include "common/kernels/simd/codes.h"

// The step that both down kernels share: four neurons times their activations, over a strip of
// columns, into vectors of integer sums.
namespace hearth::HEARTH_ISA {

// A strip has one or two sets of this many sums.
inline constexpr size_t kSetSums = 4;

using QuadRows = std::array<const std::byte*, kQuad>;

// The codes in `planes` of kVectorBytes columns, a byte each.
template <int kBits>
HEARTH_SIMD_INLINE Bytes spread_plane(const std::byte* planes, size_t column) {
  if constexpr (kBits == 8) {
    return load<Bytes>(planes + column);
  } else {
    const auto first_quad =
        static_cast<uint32_t>(kVectorBytes < kGroup ? column % kGroup / kQuad : 0);
    const Words shifts = (as<Words>(lane_numbers()) + first_quad) & uint32_t{kGroupQuads - kBits};
    return byte_field<kBits>(
        as<Bytes>(repeat_plane<kBits>(planes + column / kGroup * 4 * kBits) >> shifts), 0, 0);
  }
}

// Lane by lane, a column of four neurons. Interleaving keeps within blocks of 16 bytes, so either
// the codes or else their sums must be put in order.
template <WeightType kType, bool = HEARTH_SUMS_PAIRS&& sums_pairs(kType)>
struct Strip {
  static constexpr Coding kCoding = coding_of(kType);
  // Nibbles are interleaved before they are parted, which takes half the work.
  static constexpr size_t kSets = kCoding.bits == 4 ? 2 : 1;
  static constexpr size_t kSetVectors = kSetSums;  // Of floats.
  static constexpr size_t kColumns = kSets * kVectorBytes;
  static constexpr int kCentre = zero_code(kType);

  // Where a vector of floats lies in the strip.
  static constexpr size_t column_of(size_t set, size_t vector) {
    const size_t at = vector * kLanes;
    return kSets == 1 ? at : at / 16 * kGroup + set * 16 + at % 16;
  }

  // `rest` is DownMatrix::rest_offset().
  template <bool kOrdered>
  HEARTH_SIMD_INLINE void unpack(const QuadRows& rows, size_t rest, size_t column) {
    Bytes pairs[kQuad];
    for (size_t r = 0; r < kQuad; r += 2) {
      zip_bytes(read(rows[r], rest, column), read(rows[r + 1], rest, column), pairs[r],
                pairs[r + 1]);
    }
    Bytes bytes[kSetSums];
    for (size_t i = 0; i < 2; ++i)
      zip_pairs(pairs[i], pairs[i + 2], bytes[2 * i], bytes[2 * i + 1]);
    if constexpr (kOrdered) transpose_blocks(bytes);
    HEARTH_UNROLL
    for (size_t i = 0; i < kSets * kSetSums; ++i) {
      const int set = static_cast<int>(i / kSetSums);
      const Bytes both = bytes[i % kSetSums];
      quads[set][i % kSetSums] =
          codes_of<kType>(kSets == 1 ? both : byte_field<4>(both, 4 * set, 0));
    }
  }

  // `total` is the sum of the activations' codes.
  HEARTH_SIMD_INLINE static Ints start(int32_t total) { return splat(-kCentre * total); }

  // The activations are the two words of a QuadInput, in every lane.
  HEARTH_SIMD_INLINE Ints add(Ints sums, size_t set, size_t v, Bytes front, Bytes /*back*/) const {
    ProductSum sum{sums};
    sum.add(quads[set][v], front, true);
    sum.end_run();
    return sum.sums;
  }

  HEARTH_SIMD_INLINE static void order(Ints* sums) { transpose_blocks(sums); }
  HEARTH_SIMD_INLINE static Floats floats(const Ints* sums, size_t vector) {
    return to_floats(sums[vector]);
  }

  CodesOf<kType> quads[kSets][kSetSums];

 private:
  HEARTH_SIMD_INLINE static Bytes read(const std::byte* row, size_t rest, size_t column) {
    if constexpr (kSets == 2) return load<Bytes>(row + column / 2);
    Bytes bytes = spread_plane<kCoding.low_bits()>(row, column);
    if constexpr (kCoding.high_bits() > 0) {
      bytes |= as<Bytes>(as<Words>(spread_plane<kCoding.high_bits()>(row + rest, column))
                         << kCoding.low_bits());
    }
    return bytes;
  }
};

// A group's columns of a matrix that takes floats, as its weights.
inline constexpr size_t kGroupVectors = kGroup / kLanes;

template <WeightType kType>
HEARTH_SIMD_INLINE void load_group(const std::byte* row, size_t rest, size_t column,
                                   Floats* weights) {
  Floats scale{};
  if constexpr (!is_float(kType)) {
    scale = to_floats(LaneHalves{} + load<uint16_t>(row + rest + column / kGroup * 2));
  }
  HEARTH_UNROLL
  for (size_t at = 0; at < kGroup; at += kLanes) {
    Floats& target = weights[at / kLanes];
    if constexpr (is_float(kType)) {
      target = load_floats<kType>(row, column + at);
    } else if constexpr (kType == WeightType::kQ8_0) {
      target = scale * to_floats(load_signed_bytes(row + column + at));
    } else {
      const Ints bytes = load_signed_bytes(row + column / 2 + at % 16);
      target = scale * to_floats((bytes >> static_cast<int>(at / 16 * 4) & 15) - kMiddleNibble);
    }
  }
}

// Where a group's vectors of scales lie.
template <WeightType kType>
struct ColumnScales {
  using Lanes = LaneScaling<kType, Strip<kType>::kCentre>;
  static constexpr Coding kCoding = coding_of(kType);

  ColumnScales(const DownMatrix& matrix, size_t group)
      : sub_scales(matrix.sub_scales(group)),
        factors(matrix.factors(matrix.block(group))),
        minimum_factors(factors + 2 * matrix.width) {}

  // Of a vector's columns.
  HEARTH_SIMD_INLINE Lanes at(size_t column, int half) const {
    Ints words{};
    if constexpr (kCoding.sub_scale_bytes() == 1) words = load_signed_bytes(sub_scales + column);
    if constexpr (kCoding.sub_scale_bytes() == 2)
      words = widen(load<LaneHalves>(sub_scales + 2 * column));
    return Lanes::of(kCoding.factors() > 0 ? load_halves(factors + 2 * column) : Floats{},
                     kCoding.minimums ? load_halves(minimum_factors + 2 * column) : Floats{}, words,
                     half);
  }

  // Of a strip's columns.
  HEARTH_SIMD_INLINE void fetch(size_t first) const {
    for (size_t column = first; column < first + Strip<kType>::kColumns; column += kGroup) {
      if (kCoding.factors() > 0) prefetch(factors + 2 * column);
      if (kCoding.minimums) prefetch(minimum_factors + 2 * column);
      if (kCoding.sub_scale_bytes() > 0) prefetch(sub_scales + kCoding.sub_scale_bytes() * column);
    }
  }

  const std::byte* sub_scales;
  const std::byte* factors;
  const std::byte* minimum_factors;
};

}  // namespace hearth::HEARTH_ISA

#if HEARTH_SUMS_PAIRS
#include "common/kernels/avx2/pair_strip.h"
#endif
