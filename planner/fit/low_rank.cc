#include "planner/fit/low_rank.h"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>

#include "common/base/arithmetic.h"
#include "common/base/error.h"
#include "common/base/random.h"

namespace hearth {
namespace {

// Of subspace iteration. A full decomposition would take many minutes for each large layer.
constexpr size_t kRounds = 4;

using RowMajor = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Eigen::MatrixXd to_eigen(const Table& table) {
  return Eigen::Map<const RowMajor>(table.values.data(), table.rows, table.columns).cast<double>();
}

Table to_table(const Eigen::MatrixXd& matrix) {
  Table table(matrix.rows(), matrix.cols());
  Eigen::Map<RowMajor>(table.values.data(), table.rows, table.columns) = matrix.cast<float>();
  return table;
}

std::vector<float> column_means(const Table& table) {
  std::vector<double> sums(table.columns);
  for (size_t i = 0; i < table.rows; ++i) {
    std::ranges::transform(sums, table.row(i), sums.begin(), std::plus());
  }
  for (double& sum : sums) sum /= static_cast<double>(table.rows);
  return {sums.begin(), sums.end()};
}

// With few inputs for the width, their correlations are partly chance, so those are shrunk.
Table covariance_of(const Table& inputs, std::span<const float> mean, ThreadPool& pool) {
  constexpr size_t kBlock = 1024;
  const size_t width = inputs.columns;
  Table covariance(width, width);
  for (size_t first = 0; first < inputs.rows; first += kBlock) {
    const size_t count = std::min(kBlock, inputs.rows - first);
    Table centred(round_up(count, kGroup), width);
    for (size_t i = 0; i < count; ++i) {
      std::ranges::transform(inputs.row(first + i), mean, centred.row(i).begin(), std::minus());
    }
    const Table by_column = centred.transposed();
    std::ranges::transform(covariance.values, row_products(by_column, by_column, pool).values,
                           covariance.values.begin(), std::plus());
  }
  const auto count = static_cast<float>(inputs.rows);
  const float kept = count / (count + static_cast<float>(width));
  for (size_t at = 0; at < covariance.values.size(); ++at) {
    covariance.values[at] *= (at % (width + 1) == 0 ? 1 : kept) / count;
  }
  return covariance;
}

// The matrix that makes rows with these inner products orthonormal.
Table whitener(const Table& inner_products) {
  const Eigen::MatrixXd gram = to_eigen(inner_products);
  // Float sums, or inputs that span too little, can leave it short of positive.
  for (const double ridge : {1e-6, 1e-4, 1e-2, 1.0}) {
    Eigen::MatrixXd padded = gram;
    padded.diagonal().array() += ridge * gram.diagonal().array().abs() + 1e-30;
    const Eigen::LLT<Eigen::MatrixXd> factors(padded);
    if (factors.info() != Eigen::Success) continue;
    return to_table(factors.matrixL().solve(Eigen::MatrixXd::Identity(gram.rows(), gram.cols())));
  }
  fail(ErrorCode::kInternal, "a predictor's fit broke down");
}

}  // namespace

LowRankFit fit_low_rank(Table weights, std::span<const float> importance, const Table& inputs,
                        size_t rank, ThreadPool& pool) {
  const auto mix = [&](const Table& mixing, const Table& rows) {
    return row_products(mixing, rows.transposed(), pool);
  };
  LowRankFit fit{column_means(inputs), {}, Table(rank, weights.rows)};
  const Table covariance = covariance_of(inputs, fit.mean, pool);
  for (size_t i = 0; i < weights.rows; ++i) {
    for (float& weight : weights.row(i)) weight *= importance[i];
  }
  const Table by_input = weights.transposed();
  Random random(1);
  for (float& value : fit.loadings.values) value = static_cast<float>(random.uniform() - 0.5);
  for (size_t round = 0; round < kRounds; ++round) {
    const Table basis = mix(whitener(row_products(fit.loadings, fit.loadings, pool)), fit.loadings);
    const Table directions = row_products(basis, by_input, pool);
    const Table with_inputs = row_products(directions, covariance, pool);
    const Table whiten = whitener(row_products(with_inputs, directions, pool));
    fit.directions = mix(whiten, directions);
    fit.loadings = row_products(mix(whiten, with_inputs), weights, pool);
  }

  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> parts(
      to_eigen(row_products(fit.loadings, fit.loadings, pool)));
  const Table largest_first = to_table(parts.eigenvectors().rowwise().reverse().transpose());
  fit.directions = mix(largest_first, fit.directions);
  fit.loadings = mix(largest_first, fit.loadings);
  for (size_t i = 0; i < rank; ++i) {
    std::ranges::transform(fit.loadings.row(i), importance, fit.loadings.row(i).begin(),
                           std::divides());
  }
  return fit;
}

double low_rank_work(size_t outputs, size_t width, size_t inputs, size_t rank) {
  // Eigen's part runs on one thread with narrow vectors, which this factor allows for.
  constexpr double kSmallMatrixWork = 150;
  const double r = rank;
  const double e = width;
  const double f = outputs;
  return inputs * e * e + (kRounds + 1) * r * (2 * f * e + e * e + r * (2 * f + 3 * e)) +
         kSmallMatrixWork * r * r * r;
}

}  // namespace hearth
