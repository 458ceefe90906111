#include <algorithm>
#include <limits>
#include <type_traits>

#include "common/kernels/simd/floats.h"
#include "common/kernels/simd/kernels.h"

namespace hearth::HEARTH_ISA {
namespace {

// Both halves of attention are this product, with a page's keys or values as the rows:
//   sums[q][column] += Σ_i factors[q][i] * rows[i][column]
// An Element is an F16's bits or an 8-bit code.
template <typename Element, size_t kQueries>
struct PageProduct {
  const Element* rows;
  const Element* rows_ahead;  // The next page's.
  size_t row_count;
  size_t row_width;
  const float* factors[kQueries];
  float* sums[kQueries];
};

HEARTH_SIMD_INLINE Floats load_cached(const uint16_t* halves) { return load_halves(halves); }

HEARTH_SIMD_INLINE Floats load_cached(const int8_t* codes) {
  return to_floats(load_signed_bytes(codes));
}

constexpr size_t widest_block(size_t queries) {
  return queries == 1 ? 8 : queries == 4 && kRegisters == 16 ? 2 : 4;
}

// Columns from `first` on, kVectors at a time, and the rest in narrower blocks. The last vector
// may reach past the row; its spare lanes land in padding.
template <typename Element, size_t kQueries, size_t kVectors = widest_block(kQueries)>
HEARTH_SIMD void add_page(const PageProduct<Element, kQueries>& page, size_t first = 0) {
  const size_t width = page.row_width;
  for (; first + kVectors * kLanes < width + kLanes; first += kVectors * kLanes) {
    Floats totals[kQueries][kVectors];
    for (size_t q = 0; q < kQueries; ++q) {
      for (size_t v = 0; v < kVectors; ++v) {
        totals[q][v] = load<Floats>(page.sums[q] + first + v * kLanes);
      }
    }
    for (size_t i = 0; i < page.row_count; ++i) {
      Floats factors[kQueries];
      for (size_t q = 0; q < kQueries; ++q) factors[q] = splat(page.factors[q][i]);
      for (size_t v = 0; v < kVectors; ++v) {
        const size_t at = i * width + first + v * kLanes;
        if (v * kLanes * sizeof(Element) % kCacheLine == 0) prefetch(page.rows_ahead + at);
        const Floats row = load_cached(page.rows + at);
        for (size_t q = 0; q < kQueries; ++q) {
          totals[q][v] = fma(factors[q], row, totals[q][v]);
        }
      }
    }
    for (size_t q = 0; q < kQueries; ++q) {
      for (size_t v = 0; v < kVectors; ++v) {
        store(page.sums[q] + first + v * kLanes, totals[q][v]);
      }
    }
  }
  if constexpr (kVectors > 1) add_page<Element, kQueries, kVectors / 2>(page, first);
}

// The same for a page's key codes, where each group of rows has a scale for each column.
template <size_t kQueries>
HEARTH_SIMD void add_scaled_page(const PageProduct<int8_t, kQueries>& page, const float* scales) {
  for (size_t first = 0; first < page.row_count; first += kGroup, scales += kPageTokens) {
    float sums[kQueries][kPageTokens] = {};
    PageProduct<int8_t, kQueries> group{page.rows + first * kPageTokens,
                                        page.rows_ahead + first * kPageTokens,
                                        std::min(kGroup, page.row_count - first), kPageTokens};
    for (size_t q = 0; q < kQueries; ++q) {
      group.factors[q] = page.factors[q] + first;
      group.sums[q] = sums[q];
    }
    add_page(group);
    for (size_t q = 0; q < kQueries; ++q) {
      for (size_t i = 0; i < kPageTokens; i += kLanes) {
        store(page.sums[q] + i, fma(load<Floats>(sums[q] + i), load<Floats>(scales + i),
                                    load<Floats>(page.sums[q] + i)));
      }
    }
  }
}

// Multiplies a page's weights by its values' scales, but only where the query sees: any other
// scale may be a NaN that another sequence left.
HEARTH_SIMD_INLINE void scale_weights(float* weights, const float* scales, size_t start,
                                      const AttentionTask::Query& query) {
  const size_t end = std::min(query.length, start + kPageTokens);
  for (size_t i = std::max(query.first, start); i < end; ++i) weights[i] *= scales[i - start];
}

// Turns scores into weights, zero wherever the query does not see, and returns their sum with the
// sink's.
HEARTH_SIMD float exponentiate(float* scores, const AttentionTask::Query& query, size_t padded,
                               float scale) {
  constexpr float kNever = -std::numeric_limits<float>::infinity();
  std::fill_n(scores, query.first, kNever);
  std::fill(scores + query.length, scores + padded, kNever);
  Floats highest = splat(kNever);
  for (size_t i = 0; i < padded; i += kLanes) {
    const auto next = load<Floats>(scores + i);
    highest = highest > next ? highest : next;
  }
  float lanes[kLanes];
  store(lanes, highest);
  highest = splat(*std::max_element(lanes, lanes + kLanes));
  Floats total = Floats{};
  for (size_t i = 0; i < padded; i += kLanes) {
    const Floats weights = exp_lanes((load<Floats>(scores + i) - highest) * scale);
    store(scores + i, weights);
    total += weights;
  }
  return sum_lanes(total) + exp_lanes(query.sink - highest * scale)[0];
}

template <typename Element, size_t kQueries>
HEARTH_SIMD void attend_queries(const AttentionTask& task) {
  constexpr bool kScaled = std::is_same_v<Element, int8_t>;
  const KvLayout layout = task.layout;
  const size_t values_at = layout.values_at();
  size_t longest = 0;
  for (size_t q = 0; q < kQueries; ++q) longest = std::max(longest, task.queries[q].length);
  const size_t pages = ceil_div(longest, kPageTokens);
  const size_t padded = pages * kPageTokens;

  std::fill_n(task.scores, kQueries * padded, 0.0F);
  for (size_t p = 0; p < pages; ++p) {
    PageProduct<Element, kQueries> page{
        task.part<Element>(p, 0),
        p + 1 < pages ? task.part<Element>(p + 1, 0) : task.part<Element>(0, values_at),
        layout.width, kPageTokens};
    for (size_t q = 0; q < kQueries; ++q) {
      page.factors[q] = task.queries[q].values;
      page.sums[q] = task.scores + q * padded + p * kPageTokens;
    }
    if constexpr (kScaled) {
      const auto* ahead = task.part<std::byte>(std::min(p + 1, pages - 1), 0);
      for (size_t at = layout.key_scales_at(); at < layout.bytes(); at += kCacheLine) {
        prefetch(ahead + at);
      }
      add_scaled_page(page, task.part<float>(p, layout.key_scales_at()));
    } else {
      add_page(page);
    }
  }

  float totals[kQueries];
  float sums[kQueries][AttentionShape::kMaxHeadWidth];
  for (size_t q = 0; q < kQueries; ++q) {
    totals[q] = exponentiate(task.scores + q * padded, task.queries[q], padded, task.scale);
    std::fill_n(sums[q], round_up(layout.width, kLanes), 0.0F);
  }
  for (size_t p = 0; p < pages; ++p) {
    PageProduct<Element, kQueries> page{
        task.part<Element>(p, values_at), task.part<Element>(std::min(p + 1, pages - 1), values_at),
        std::min(kPageTokens, longest - p * kPageTokens), layout.width};
    for (size_t q = 0; q < kQueries; ++q) {
      page.factors[q] = task.scores + q * padded + p * kPageTokens;
      page.sums[q] = sums[q];
      if constexpr (kScaled) {
        scale_weights(task.scores + q * padded, task.part<float>(p, layout.value_scales_at()),
                      p * kPageTokens, task.queries[q]);
      }
    }
    add_page(page);
  }
  for (size_t q = 0; q < kQueries; ++q) {
    for (size_t i = 0; i < layout.width; ++i) task.queries[q].out[i] = sums[q][i] / totals[q];
  }
}

template <typename Element>
constexpr std::array<void (*)(const AttentionTask&), AttentionTask::kMaxQueries> kAttendByCount = {
    attend_queries<Element, 1>, attend_queries<Element, 2>, attend_queries<Element, 3>,
    attend_queries<Element, 4>};

}  // namespace

void attend(const AttentionTask& task) {
  (task.layout.scaled() ? kAttendByCount<int8_t> : kAttendByCount<uint16_t>)[task.count - 1](task);
}

}  // namespace hearth::HEARTH_ISA
