#pragma once

#include <vector>

#include "planner/fit/table.h"

namespace hearth {

// weights · x ≈ weights · mean + loadingsᵀ · directions · (x - mean). The products with the
// directions are uncorrelated and have variance 1, and come in order of what they explain, so the
// first r of them are the fit of rank r.
struct LowRankFit {
  std::vector<float> mean;
  Table directions;  // [rank][width]
  Table loadings;    // [rank][outputs]
};

// Reduced-rank regression, which needs only the covariance of `inputs`: minimises the sum of each
// output's squared error times its squared `importance`. All sides but the number of inputs are
// multiples of 32.
LowRankFit fit_low_rank(Table weights, std::span<const float> importance, const Table& inputs,
                        size_t rank, ThreadPool& pool);

// Its multiply-adds.
double low_rank_work(size_t outputs, size_t width, size_t inputs, size_t rank);

}  // namespace hearth
