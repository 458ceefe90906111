#include <cstring>

#include "common/kernels/simd/grid_lanes.h"
#include "common/kernels/simd/kernels.h"

// `down` of the grid types. A lane holds one column's group, so its codes need no transposing.
namespace hearth::HEARTH_ISA {
namespace {

constexpr size_t kGridVectors = 2;
constexpr size_t kGridColumns = kGridVectors * kLanes;
using GridTotals = Floats[kGridVectors];

// Where one group's vectors lie.
struct GridSource {
  GridSource(const DownMatrix& matrix, size_t group)
      : words(matrix.sub_scales(group)),
        extras(words + matrix.grid_bytes()),
        factors(matrix.factors(matrix.block(group))),
        word_stride(4 * matrix.width) {}

  const std::byte* words;
  const std::byte* extras;
  const std::byte* factors;
  size_t word_stride;
};

// kGridColumns columns of one group, unpacked.
template <WeightType kType>
struct GridStrip {
  static constexpr Coding kCoding = coding_of(kType);
  static constexpr int kHalves = kCoding.halves();
  using Scaling = LaneScaling<kType, zero_code(kType)>;

  // `ahead` is the distance to the same columns of the group to fetch.
  HEARTH_SIMD_INLINE void unpack(const GridSource& source, size_t first, size_t ahead) {
    for (size_t k = 0; k < kCoding.bits; ++k)
      prefetch_to_l2(source.words + ahead + k * source.word_stride + 4 * first);
    if (kCoding.sub_scale_bytes() > 0)
      prefetch_to_l2(source.extras + ahead + first * kCoding.sub_scale_bytes());
    HEARTH_UNROLL
    for (size_t v = 0; v < kGridVectors; ++v) {
      const size_t column = first + v * kLanes;
      const std::byte* words = source.words + 4 * column;
      GridLanes<kType> lanes{load<Words>(words + (kCoding.bits - 1) * source.word_stride)};
      if constexpr (kCoding.sub_scale_bytes() == 1)
        lanes.extras = as<Words>(load_signed_bytes(source.extras + column));
      if constexpr (kCoding.sub_scale_bytes() == 2)
        lanes.extras = as<Words>(widen(load<LaneHalves>(source.extras + 2 * column)));
      HEARTH_UNROLL
      for (unsigned i = 0; i < kGroupRuns; ++i) {
        const Bytes run = lanes.run(
            load<Words>(words + GridGroup::index_word(kCoding, i) * source.word_stride), i);
        for (int which = 0; which < 2; ++which) quads[2 * i + which][v] = lanes.quad(run, which);
      }
      for (int half = 0; half < kHalves; ++half)
        scalings[half][v] = Scaling::of(load_halves(source.factors + 2 * column), Floats{},
                                        lanes.sub_scales(), half);
    }
  }

  HEARTH_SIMD_INLINE void add(const GroupInput& input, GridTotals& totals) const {
    constexpr int kQuads = kGroupQuads / kHalves;
    constexpr int kRun = std::min(kQuads, 128 / code_limit(kType));
    HEARTH_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      ProductSum sums[kGridVectors];
      for (ProductSum& sum : sums) sum.sums = splat(-zero_code(kType) * input.totals[half]);
      HEARTH_UNROLL
      for (int i = half * kQuads; i < (half + 1) * kQuads; ++i) {
        const auto codes = as<Bytes>(Words{} + input.words[2 * i]);
        HEARTH_UNROLL
        for (size_t v = 0; v < kGridVectors; ++v) {
          sums[v].add(quads[i][v], codes, i % kRun == 0);
          if (i % kRun == kRun - 1) sums[v].end_run();
        }
      }
      for (size_t v = 0; v < kGridVectors; ++v)
        totals[v] =
            scalings[half][v].add(totals[v], to_floats(sums[v].sums), splat(input.scale), Floats{});
    }
  }

  CodesOf<kType> quads[kGroupQuads][kGridVectors];
  Scaling scalings[kHalves][kGridVectors];
};

GroupInput listed_input(const DownMatrix& matrix, const DownList& list, size_t begin,
                        DownList::Group group) {
  std::array<int8_t, kGroup> placed{};
  uint32_t members = matrix.members(group.index);
  uint32_t neuron = matrix.group_starts[group.index];
  for (size_t i = begin; i < group.end; ++i) {
    for (; neuron < list.neurons[i]; ++neuron) members &= members - 1;
    placed[std::countr_zero(members)] = list.codes[i];
  }
  GroupInput input{.scale = group.scale};
  const size_t run = kGroup / coding_of(matrix.type).halves();
  for (size_t i = 0; i < kGroup; ++i) input.totals[i / run] += placed[i];
  for (size_t i = 0; i < kGroup; i += kQuad) std::memcpy(&input.words[i / 2], &placed[i], kQuad);
  return input;
}

template <WeightType kType>
HEARTH_SIMD void list_grids(const DownMatrix matrix, const DownList& list, float* out) {
  size_t begin = 0;
  for (const DownList::Group& group : list.groups) {
    const GroupInput input = listed_input(matrix, list, std::exchange(begin, group.end), group);
    const GridSource source(matrix, group.index);
    const size_t ahead = group.index + 1 < matrix.groups ? matrix.sub_scale_bytes() : 0;
    for (size_t column = 0; column < matrix.width; column += kGridColumns) {
      GridStrip<kType> strip;
      strip.unpack(source, column, ahead);
      GridTotals totals;
      for (size_t v = 0; v < kGridVectors; ++v) totals[v] = load<Floats>(out + column + v * kLanes);
      strip.add(input, totals);
      for (size_t v = 0; v < kGridVectors; ++v) store(out + column + v * kLanes, totals[v]);
    }
  }
}

template <WeightType kType>
HEARTH_SIMD void block_grids(const DownMatrix matrix, const DownBlock& block, float* out) {
  GridStrip<kType> strips[DownBlock::kMaxGroups];
  const bool more = block.first_group + 2 * block.groups <= matrix.groups;
  const size_t ahead = more ? block.groups * matrix.sub_scale_bytes() : 0;
  for (size_t column = block.first_column; column < block.first_column + block.columns;
       column += kGridColumns) {
    for (size_t g = 0; g < block.groups; ++g)
      strips[g].unpack({matrix, block.first_group + g}, column, ahead);
    for (size_t token = 0; token < block.tokens; ++token) {
      const GroupInput* inputs = block.inputs + token * matrix.groups + block.first_group;
      float* target = out + token * matrix.width + column;
      prefetch(target);
      GridTotals totals = {};
      for (size_t g = 0; g < block.groups; ++g) {
        prefetch(inputs + matrix.groups + g);
        strips[g].add(inputs[g], totals);
      }
      for (size_t v = 0; v < kGridVectors; ++v)
        store(target + v * kLanes, load<Floats>(target + v * kLanes) + totals[v]);
    }
  }
}

}  // namespace

void grid_down_list(const DownMatrix& matrix, const DownList& list, float* out) {
  with_type(matrix.type, [&](auto type) {
    constexpr WeightType kType = decltype(type)::value;
    if constexpr (coding_of(kType).has_grid()) list_grids<kType>(typed<kType>(matrix), list, out);
  });
}

void grid_down_block(const DownMatrix& matrix, const DownBlock& block, float* out) {
  with_type(matrix.type, [&](auto type) {
    constexpr WeightType kType = decltype(type)::value;
    if constexpr (coding_of(kType).has_grid()) block_grids<kType>(typed<kType>(matrix), block, out);
  });
}

}  // namespace hearth::HEARTH_ISA
