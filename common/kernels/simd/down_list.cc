#include <algorithm>
#include <bit>

#include "common/kernels/simd/down_strip.h"
#include "common/kernels/simd/kernels.h"

namespace hearth::HEARTH_ISA {
namespace {

static_assert(kQuad == kMemoryStreams);

// The rows to read now, and those to prefetch for a later turn.
struct Quad {
  QuadRows rows, ahead;
};

// The part of a list that shares a scaling, as four runs side by side. Where the last run is short,
// it reaches past `end`.
struct Runs {
  size_t begin, end;
  const DownList::Group* group;
  int half;

  size_t length() const { return ceil_div(end - begin, kQuad); }
  size_t entry(size_t run, size_t turn) const { return begin + run * length() + turn; }

  // Past the end, the last neuron stands in, to be multiplied by zero.
  size_t neuron(const DownList& list, size_t run, size_t turn) const {
    return list.neurons[std::min(entry(run, turn), end - 1)];
  }
};

using AllRuns = std::array<Runs, 2 * DownBlock::kMaxGroups>;

std::span<const Runs> split_list(const DownMatrix& matrix, const DownList& list, AllRuns& all) {
  size_t count = 0;
  size_t begin = 0;
  for (const DownList::Group& group : list.groups) {
    const size_t second_half = matrix.group_starts[group.index] + matrix.first_half(group.index);
    size_t middle = group.end;
    while (middle > begin && list.neurons[middle - 1] >= second_half) --middle;
    if (begin < middle) all[count++] = {begin, middle, &group, 0};
    if (middle < group.end) all[count++] = {middle, group.end, &group, 1};
    begin = group.end;
  }
  return std::span(all).first(count);
}

// Adds four neurons to the integer sums in `tile`, which stays in L1. The first four of their runs
// start the sums instead, from the `total` of their codes, and fetch the scales.
template <WeightType kType, bool kStarts>
HEARTH_SIMD void add_quad(const Quad quad, QuadInput input, size_t width, int32_t total,
                          const ColumnScales<kType> scales, int32_t* tile) {
  using S = Strip<kType>;
  constexpr size_t kStripBytes = code_bytes(kType, S::kColumns);
  // So many rows a strip, in turn, cover every cache line of all four.
  constexpr size_t kFetches = std::bit_ceil(ceil_div(kQuad * kStripBytes, kCacheLine));
  const size_t rest = DownMatrix{.type = kType, .width = width}.rest_offset();
  const auto front = as<Bytes>(Words{} + input[0]);
  const auto back = as<Bytes>(Words{} + input[1]);
  const Ints start = S::start(total);
  for (size_t strip = 0; strip * S::kColumns < width; ++strip) {
    for (size_t i = 0; i < kFetches; ++i) {
      prefetch_to_l2(quad.ahead[strip * kFetches % kQuad + i] + strip * kStripBytes);
    }
    if constexpr (kStarts) scales.fetch(strip * S::kColumns);
    S codes;
    codes.template unpack<false>(quad.rows, rest, strip * S::kColumns);
    HEARTH_UNROLL
    for (size_t i = 0; i < S::kSets * kSetSums; ++i, tile += kLanes) {
      store(tile,
            codes.add(kStarts ? start : load<Ints>(tile), i / kSetSums, i % kSetSums, front, back));
    }
  }
}

template <WeightType kType>
HEARTH_SIMD void scale_tile(const int32_t* tile, const ColumnScales<kType> scales, const Runs& runs,
                            int32_t total, size_t width, float* out) {
  using S = Strip<kType>;
  const int half = coding_of(kType).halves() == 1 ? 0 : runs.half;
  const Floats input_scale = splat(runs.group->scale);
  const Floats input_total = splat(runs.group->scale * static_cast<float>(total));
  for (size_t first = 0; first < width; first += S::kColumns) {
    HEARTH_UNROLL
    for (size_t set = 0; set < S::kSets; ++set, tile += kSetSums * kLanes) {
      Ints sums[kSetSums];
      for (size_t v = 0; v < kSetSums; ++v) sums[v] = load<Ints>(tile + v * kLanes);
      S::order(sums);
      HEARTH_UNROLL
      for (size_t v = 0; v < S::kSetVectors; ++v) {
        const size_t column = first + S::column_of(set, v);
        if (S::column_of(set, v) >= kGroup && column >= width) break;
        store(out + column,
              scales.at(column, half)
                  .add(load<Floats>(out + column), S::floats(sums, v), input_scale, input_total));
      }
    }
  }
}

template <WeightType kType>
void list_codes(const DownMatrix matrix, const DownList& list, float* out, int32_t* tile) {
  constexpr size_t kTurnsAhead = 2;
  const size_t stride = matrix.stride();
  AllRuns storage;
  const std::span<const Runs> all = split_list(matrix, list, storage);
  for (size_t part = 0; part < all.size(); ++part) {
    const Runs& runs = all[part];
    const Runs& next = all[std::min(part + 1, all.size() - 1)];
    const ColumnScales<kType> scales(matrix, runs.group->index);
    int32_t total = 0;
    for (size_t i = runs.begin; i < runs.end; ++i) total += list.codes[i];
    // Integer sums are the same in any order.
    for (size_t turn = 0; turn < runs.length(); ++turn) {
      const size_t later = turn + kTurnsAhead;
      Quad quad;
      std::array<int8_t, kQuad> codes;
      for (size_t r = 0; r < kQuad; ++r) {
        const size_t ahead = later < runs.length() ? runs.neuron(list, r, later)
                                                   : next.neuron(list, r, later - runs.length());
        quad.rows[r] = matrix.codes + runs.neuron(list, r, turn) * stride;
        quad.ahead[r] = matrix.codes + ahead * stride;
        codes[r] = runs.entry(r, turn) < runs.end ? list.codes[runs.entry(r, turn)] : int8_t{0};
      }
      const auto add = turn == 0 ? add_quad<kType, true> : add_quad<kType, false>;
      add(quad, pack_quad(HEARTH_SUMS_PAIRS && sums_pairs(kType), codes), matrix.width, total,
          scales, tile);
    }
    scale_tile<kType>(tile, scales, runs, total, matrix.width, out);
  }
}

// Float sums must keep the neurons' order, so these take neighbouring rows.
template <WeightType kType>
HEARTH_SIMD void list_floats(const DownMatrix matrix, const DownList& list, float* out) {
  constexpr size_t kStripBytes = code_bytes(kType, kGroup) + (is_float(kType) ? 0 : 2);
  const size_t count = list.neurons.size();
  const size_t rest = matrix.rest_offset();
  for (size_t i = 0; i < count; i += kQuad) {
    Quad quad;
    Floats activations[kQuad];
    for (size_t r = 0; r < kQuad; ++r) {
      quad.rows[r] = matrix.row(list.neurons[std::min(i + r, count - 1)]);
      quad.ahead[r] = matrix.row(list.neurons[std::min(i + r + kQuad, count - 1)]);
      activations[r] = splat(i + r < count ? list.values[i + r] : 0);
    }
    for (size_t column = 0; column < matrix.width; column += kGroup) {
      for (size_t line = 0; line < kStripBytes; line += kCacheLine) {
        for (const std::byte* next : quad.ahead)
          prefetch(next + column / kGroup * kStripBytes + line);
      }
      Floats sums[kGroupVectors];
      for (size_t v = 0; v < kGroupVectors; ++v) sums[v] = load<Floats>(out + column + v * kLanes);
      for (size_t r = 0; r < kQuad; ++r) {
        Floats weights[kGroupVectors];
        load_group<kType>(quad.rows[r], rest, column, weights);
        for (size_t v = 0; v < kGroupVectors; ++v) {
          sums[v] = fma(activations[r], weights[v], sums[v]);
        }
      }
      for (size_t v = 0; v < kGroupVectors; ++v) store(out + column + v * kLanes, sums[v]);
    }
  }
}

}  // namespace

void down_list(const DownMatrix& matrix, const DownList& list, float* out, int32_t* scratch) {
  with_down_type(matrix, [&](auto type, auto takes_floats) {
    constexpr WeightType kType = decltype(type)::value;
    if constexpr (takes_floats) {
      list_floats<kType>(typed<kType>(matrix), list, out);
    } else if constexpr (coding_of(kType).has_grid()) {
      grid_down_list(matrix, list, out);
    } else {
      list_codes<kType>(typed<kType>(matrix), list, out, scratch);
    }
  });
}

}  // namespace hearth::HEARTH_ISA
