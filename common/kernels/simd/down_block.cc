#include <algorithm>
#include <bit>

#include "common/kernels/simd/down_strip.h"
#include "common/kernels/simd/kernels.h"

// Each strip of columns is unpacked once into L1, and then serves every token.
namespace hearth::HEARTH_ISA {
namespace {

// The same columns of the neurons after a block, which the next call will want. It walks them row
// by row, since DRAM serves a strip's single line of each row slowly.
class NextBlock {
 public:
  // It stops before group `limit`.
  NextBlock(const DownMatrix& matrix, const DownBlock& block, size_t limit)
      : stride_(matrix.stride()) {
    const Coding coding = coding_of(matrix.type);
    const size_t end_group = block.first_group + block.groups;
    row_ = matrix.row(matrix.group_starts[end_group]);
    end_ = matrix.row(matrix.group_starts[std::min(end_group + block.groups, limit)]);
    const unsigned rest_bits = matrix.row_scaled ? 16 : coding.high_bits() * kGroup;
    const size_t first = block.first_column / kGroup;
    const size_t groups = block.columns / kGroup;
    first_ = first * coding.low_bits() * kGroup / 8;
    first_bytes_ = groups * coding.low_bits() * kGroup / 8;
    rest_ = matrix.rest_offset() + first * rest_bits / 8;
    rest_bytes_ = groups * rest_bits / 8;
  }

  HEARTH_SIMD_INLINE void fetch_row() {
    if (row_ == end_) return;
    for (size_t at = 0; at < first_bytes_; at += kCacheLine) prefetch_to_l2(row_ + first_ + at);
    for (size_t at = 0; at < rest_bytes_; at += kCacheLine) prefetch_to_l2(row_ + rest_ + at);
    row_ += stride_;
  }

  // Spreads the rows evenly over so many calls of step().
  void plan(size_t steps) {
    rows_ = (end_ - row_) / stride_;
    steps_ = steps;
  }

  HEARTH_SIMD_INLINE void step() {
    for (due_ += rows_; due_ >= steps_; due_ -= steps_) fetch_row();
  }

 private:
  size_t stride_;
  const std::byte* row_;
  const std::byte* end_;
  size_t first_, first_bytes_, rest_, rest_bytes_;
  size_t rows_ = 0, steps_ = 1, due_ = 0;
};

// Neurons that share a scaling.
template <WeightType kType>
struct UnpackedHalf {
  using S = Strip<kType>;

  S quads[kGroupQuads / coding_of(kType).halves()];
  typename ColumnScales<kType>::Lanes scalings[S::kSets][S::kSetVectors];
  size_t quad_count;
};

template <WeightType kType>
using UnpackedGroup = std::array<UnpackedHalf<kType>, coding_of(kType).halves()>;

template <WeightType kType>
HEARTH_SIMD void unpack_group(const DownMatrix& any_matrix, size_t group, size_t ahead,
                              size_t column, UnpackedGroup<kType>& unpacked) {
  using S = Strip<kType>;
  const DownMatrix matrix = typed<kType>(any_matrix);
  const size_t stride = matrix.stride();
  const size_t start = matrix.group_starts[group];
  const size_t bounds[] = {start, start + matrix.first_half(group), matrix.group_starts[group + 1]};
  const ColumnScales<kType> scales(matrix, group);
  for (size_t half = 0; half < unpacked.size(); ++half) {
    UnpackedHalf<kType>& target = unpacked[half];
    target.quad_count = ceil_div(bounds[half + 1] - bounds[half], kQuad);
    for (size_t quad = 0; quad < target.quad_count; ++quad) {
      QuadRows rows;
      for (size_t r = 0; r < kQuad; ++r) {
        // Past the end, the last row stands in. Its activation is then zero.
        rows[r] =
            matrix.codes + std::min(bounds[half] + quad * kQuad + r, bounds[half + 1] - 1) * stride;
      }
      target.quads[quad].template unpack<true>(rows, matrix.rest_offset(), column);
    }
    HEARTH_UNROLL
    for (size_t i = 0; i < S::kSets * S::kSetVectors; ++i) {
      const size_t at = column + S::column_of(i / S::kSetVectors, i % S::kSetVectors);
      target.scalings[i / S::kSetVectors][i % S::kSetVectors] =
          scales.at(std::min(at, matrix.width - kLanes), static_cast<int>(half));
    }
  }
  ColumnScales<kType>(matrix, std::min(ahead, matrix.groups - 1)).fetch(column);
}

// One set of a strip, unpacked, and the tokens that are left.
template <WeightType kType>
struct SetWork {
  std::span<const UnpackedGroup<kType>> groups;
  size_t set;
  size_t columns;  // From the strip's start to the block's end.
  size_t tokens;
  const GroupInput* inputs;
  size_t input_stride;
  float* out;
  size_t out_stride;
  bool continues;  // The sums go on from `out`, and are not added to it at the end.
};

template <WeightType kType, size_t kTokens>
HEARTH_SIMD_INLINE void add_half(const UnpackedHalf<kType>& unpacked, size_t set, size_t half,
                                 const GroupInput* input, size_t input_stride,
                                 Floats (&totals)[kTokens][Strip<kType>::kSetVectors]) {
  using S = Strip<kType>;
  Ints sums[kTokens][kSetSums];
  HEARTH_UNROLL
  for (size_t t = 0; t < kTokens; ++t) {
    for (Ints& sum : sums[t]) sum = S::start(input[t * input_stride].totals[half]);
  }
#pragma GCC unroll 2
  for (size_t quad = 0; quad < unpacked.quad_count; ++quad) {
    HEARTH_UNROLL
    for (size_t t = 0; t < kTokens; ++t) {
      const uint32_t* words = input[t * input_stride].words + half * kGroupQuads + 2 * quad;
      const auto front = as<Bytes>(Words{} + words[0]);
      const auto back = as<Bytes>(Words{} + words[1]);
      HEARTH_UNROLL
      for (size_t v = 0; v < kSetSums; ++v) {
        sums[t][v] = unpacked.quads[quad].add(sums[t][v], set, v, front, back);
      }
    }
  }
  HEARTH_UNROLL
  for (size_t t = 0; t < kTokens; ++t) {
    const GroupInput& own = input[t * input_stride];
    const Floats input_scale = splat(own.scale);
    const Floats input_total = splat(own.scale * static_cast<float>(own.totals[half]));
    HEARTH_UNROLL
    for (size_t v = 0; v < S::kSetVectors; ++v) {
      totals[t][v] = unpacked.scalings[set][v].add(totals[t][v], S::floats(sums[t], v), input_scale,
                                                   input_total);
    }
  }
}

template <WeightType kType, size_t kTokens = kMaxDownTokens>
HEARTH_SIMD void add_tokens(SetWork<kType> work, NextBlock& next) {
  using S = Strip<kType>;
  for (; work.tokens >= kTokens; work.tokens -= kTokens) {
    Floats totals[kTokens][S::kSetVectors] = {};
    HEARTH_UNROLL
    for (size_t t = 0; t < kTokens; ++t) {
      for (size_t v = 0; v < S::kSetVectors; v += kCacheLine / kVectorBytes) {
        prefetch(work.out + t * work.out_stride + S::column_of(work.set, v) +
                 (work.continues ? 2 * S::kColumns : 0));
      }
      HEARTH_UNROLL
      for (size_t v = 0; v < S::kSetVectors; ++v) {
        const size_t column = S::column_of(work.set, v);
        if (work.continues && column < work.columns)
          totals[t][v] = load<Floats>(work.out + t * work.out_stride + column);
      }
    }
    for (size_t g = 0; g < work.groups.size(); ++g) {
      next.step();
      for (size_t t = kTokens; t < 2 * kTokens; ++t)
        prefetch(work.inputs + t * work.input_stride + g);
      for (size_t half = 0; half < work.groups[g].size(); ++half) {
        add_half<kType>(work.groups[g][half], work.set, half, work.inputs + g, work.input_stride,
                        totals);
      }
    }
    HEARTH_UNROLL
    for (size_t t = 0; t < kTokens;
         ++t, work.out += work.out_stride, work.inputs += work.input_stride) {
      HEARTH_UNROLL
      for (size_t v = 0; v < S::kSetVectors; ++v) {
        const size_t column = S::column_of(work.set, v);
        if (column >= work.columns) continue;
        float* target = work.out + column;
        store(target, work.continues ? totals[t][v] : load<Floats>(target) + totals[t][v]);
      }
    }
  }
  if constexpr (kTokens > 1) add_tokens<kType, kTokens / 2>(work, next);
}

template <WeightType kType>
HEARTH_SIMD void add_groups(const DownMatrix& matrix, const DownBlock& block, size_t fetch_limit,
                            float* out) {
  using S = Strip<kType>;
  static_assert(DownBlock::kColumnStep % S::kColumns == 0);
  UnpackedGroup<kType> unpacked[DownBlock::kMaxGroups];
  NextBlock next(matrix, block, fetch_limit);
  const size_t passes =
      block.tokens / kMaxDownTokens + std::popcount(block.tokens % kMaxDownTokens);
  next.plan(ceil_div(block.columns, S::kColumns) * block.groups * (1 + S::kSets * passes));
  const size_t end = block.first_column + block.columns;
  for (size_t column = block.first_column; column < end; column += S::kColumns) {
    for (size_t g = 0; g < block.groups; ++g) {
      next.step();
      const size_t group = block.first_group + g;
      unpack_group<kType>(matrix, group, group + block.groups, column, unpacked[g]);
    }
    for (size_t set = 0; set < S::kSets; ++set) {
      add_tokens<kType>({{unpacked, block.groups},
                         set,
                         end - column,
                         block.tokens,
                         block.inputs + block.first_group,
                         matrix.groups,
                         out + column,
                         matrix.width,
                         block.alone},
                        next);
    }
  }
}

template <WeightType kType>
HEARTH_SIMD void block_codes(const DownMatrix& matrix, DownBlock block, float* out) {
  if (!block.alone) return add_groups<kType>(matrix, block, matrix.groups, out);
  const size_t end = block.first_group + block.groups;
  const std::byte* const second = matrix.row(matrix.group_starts[block.first_group + 1]);
  for (const std::byte* line = matrix.row(matrix.group_starts[block.first_group]); line < second;
       line += kCacheLine)
    prefetch_to_l2(line);
  for (block.groups = 1; block.first_group < end; ++block.first_group)
    add_groups<kType>(matrix, block, end, out);
}

using FloatStrip = Floats[kGroupVectors];

template <size_t kTokens>
HEARTH_SIMD void add_float_tokens(const DownMatrix& matrix, const FloatStrip* strips, size_t count,
                                  const float* values, size_t tokens, float* out) {
  const size_t neurons = matrix.neurons;
  for (; tokens >= kTokens;
       tokens -= kTokens, values += kTokens * neurons, out += kTokens * matrix.width) {
    Floats totals[kTokens][kGroupVectors];
    for (auto& token : totals) {
      for (Floats& total : token) total = Floats{};
    }
    for (size_t i = 0; i < count; ++i) {
      Floats activations[kTokens];
      for (size_t t = 0; t < kTokens; ++t) activations[t] = splat(values[t * neurons + i]);
      for (size_t v = 0; v < kGroupVectors; ++v) {
        for (size_t t = 0; t < kTokens; ++t) {
          totals[t][v] = fma(activations[t], strips[i][v], totals[t][v]);
        }
      }
    }
    for (size_t t = 0; t < kTokens; ++t) {
      for (size_t v = 0; v < kGroupVectors; ++v) {
        float* target = out + t * matrix.width + v * kLanes;
        store(target, load<Floats>(target) + totals[t][v]);
      }
    }
  }
  if constexpr (kTokens > 1) {
    add_float_tokens<(kTokens + 1) / 2>(matrix, strips, count, values, tokens, out);
  }
}

template <WeightType kType>
HEARTH_SIMD void block_floats(const DownMatrix matrix, const DownBlock& block, float* out) {
  constexpr size_t kFloatTokens = std::min<size_t>(8, kRegisters * 3 / 4 / kGroupVectors);
  FloatStrip strips[DownBlock::kMaxGroups * kGroup];
  const size_t first = matrix.group_starts[block.first_group];
  const size_t count = matrix.group_starts[block.first_group + block.groups] - first;
  const size_t end = block.first_column + block.columns;
  NextBlock next(matrix, block, block.alone ? block.first_group + block.groups : matrix.groups);
  next.plan(block.columns / kGroup * count);
  for (size_t column = block.first_column; column < end; column += kGroup) {
    for (size_t i = 0; i < count; ++i) {
      next.step();
      load_group<kType>(matrix.row(first + i), matrix.rest_offset(), column, strips[i]);
    }
    add_float_tokens<kFloatTokens>(matrix, strips, count, block.values + first, block.tokens,
                                   out + column);
  }
}

}  // namespace

void down_block(const DownMatrix& matrix, const DownBlock& block, float* out) {
  with_down_type(matrix, [&](auto type, auto takes_floats) {
    constexpr WeightType kType = decltype(type)::value;
    if constexpr (takes_floats) {
      block_floats<kType>(typed<kType>(matrix), block, out);
    } else if constexpr (coding_of(kType).has_grid()) {
      grid_down_block(matrix, block, out);
    } else {
      block_codes<kType>(matrix, block, out);
    }
  });
}

}  // namespace hearth::HEARTH_ISA
