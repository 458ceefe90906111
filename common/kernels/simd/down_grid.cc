#include <cstring>

#include "common/kernels/simd/grid_lanes.h"
#include "common/kernels/simd/kernels.h"

// `down` of the grid types. A lane holds one column's group, so its codes need no transposing.
namespace hearth::HEARTH_ISA {
namespace {

constexpr size_t kGridVectors = 2;
constexpr size_t kGridColumns = kGridVectors * kLanes;
using GridTotals = Floats[kGridVectors];

// One group's columns. Its parts are their vectors.
template <WeightType kType>
struct GridColumns {
  static constexpr Coding kCoding = coding_of(kType);

  GridColumns(const DownMatrix& matrix, size_t group, size_t groups_ahead)
      : words(matrix.sub_scales(group)),
        extras(words + matrix.grid_bytes()),
        factors(matrix.factors(matrix.block(group))),
        word_stride(4 * matrix.width),
        ahead(group + groups_ahead < matrix.groups ? groups_ahead * matrix.sub_scale_bytes() : 0) {}

  HEARTH_SIMD_INLINE GridLanes<kType> lanes(size_t part) const {
    const size_t column = part * kLanes;
    GridLanes<kType> result{};
    for (size_t k = 0; k < kCoding.bits; ++k)
      (k + 1 < kCoding.bits ? result.indices[k] : result.signs) =
          load<Words>(words + k * word_stride + 4 * column);
    if constexpr (kCoding.sub_scale_bytes() == 1)
      result.extras = as<Words>(load_signed_bytes(extras + column));
    if constexpr (kCoding.sub_scale_bytes() == 2)
      result.extras = as<Words>(widen(load<LaneHalves>(extras + 2 * column)));
    return result;
  }

  HEARTH_SIMD_INLINE void fetch_ahead(size_t part) const {
    for (size_t k = 0; k < kCoding.bits; ++k)
      prefetch_to_l2(words + ahead + k * word_stride + part * kVectorBytes);
    if (kCoding.sub_scale_bytes() > 0)
      prefetch_to_l2(extras + ahead + part * kLanes * kCoding.sub_scale_bytes());
  }

  const std::byte* words;
  const std::byte* extras;
  const std::byte* factors;
  size_t word_stride;
  size_t ahead;  // The distance to the same columns of the group to fetch.
};

// kGridColumns columns of one group, unpacked.
template <WeightType kType>
struct GridStrip {
  static constexpr int kHalves = coding_of(kType).halves();
  using Scaling = LaneScaling<kType, zero_code(kType)>;

  // `runs` are those of the source's parts from `part` on.
  HEARTH_SIMD_INLINE void unpack(const GridColumns<kType>& source, size_t part,
                                 const GridRuns* runs) {
    HEARTH_UNROLL
    for (size_t v = 0; v < kGridVectors; ++v) {
      HEARTH_UNROLL
      for (size_t i = 0; i < kGroupQuads; ++i) quads[i][v] = runs[v].quad<kType>(i);
      const Floats factors = load_halves(source.factors + 2 * (part + v) * kLanes);
      for (int half = 0; half < kHalves; ++half)
        scalings[half][v] =
            Scaling::of(factors, Floats{}, source.lanes(part + v).sub_scales(), half);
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
  const size_t parts = matrix.width / kLanes;
  size_t begin = 0;
  for (const DownList::Group& group : list.groups) {
    const GroupInput input = listed_input(matrix, list, std::exchange(begin, group.end), group);
    const GridColumns<kType> source(matrix, group.index, 1);
    GridRuns runs[kGridBatch];
    for (size_t part = 0; part < parts; part += kGridVectors) {
      if (part % kGridBatch == 0)
        expand_grids<kType>(source, part, std::min(kGridBatch, parts - part), runs);
      const size_t column = part * kLanes;
      GridStrip<kType> strip;
      strip.unpack(source, part, runs + part % kGridBatch);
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
  GridRuns runs[DownBlock::kMaxGroups][kGridBatch];
  const size_t parts = block.columns / kLanes;
  for (size_t done = 0; done < parts; done += kGridVectors) {
    const size_t column = block.first_column + done * kLanes;
    for (size_t g = 0; g < block.groups; ++g) {
      const GridColumns<kType> source(matrix, block.first_group + g, block.groups);
      if (done % kGridBatch == 0)
        expand_grids<kType>(source, column / kLanes, std::min(kGridBatch, parts - done), runs[g]);
      strips[g].unpack(source, column / kLanes, runs[g] + done % kGridBatch);
    }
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
