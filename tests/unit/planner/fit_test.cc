#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "planner/fit/budget.h"
#include "planner/fit/low_rank.h"
#include "planner/fit/thresholds.h"
#include "planner/layer_load.h"
#include "tests/support/numbers.h"

namespace hearth {
namespace {

Table random_table(size_t rows, size_t columns, uint64_t seed) {
  Table table(rows, columns);
  table.values = random_values(rows * columns, seed);
  return table;
}

// The share of the outputs' variance that the fit's first `rank` parts leave unexplained.
double unexplained(const LowRankFit& fit, size_t rank, const Table& weights, Table inputs,
                   ThreadPool& pool) {
  for (size_t i = 0; i < inputs.rows; ++i)
    std::ranges::transform(inputs.row(i), fit.mean, inputs.row(i).begin(), std::minus());
  const Table truth = row_products(inputs, weights, pool);
  const Table guess = row_products(row_products(inputs, fit.directions.some_rows(0, rank), pool),
                                   fit.loadings.some_rows(0, rank).transposed(), pool);
  double errors = 0;
  double all = 0;
  for (size_t i = 0; i < truth.values.size(); ++i) {
    errors += std::pow(truth.values[i] - guess.values[i], 2);
    all += std::pow(truth.values[i], 2);
  }
  return errors / all;
}

// The weights have full rank, so only a fit that heeds the inputs can do well.
TEST(LowRank, FindsTheDirectionsInWhichTheInputsVary) {
  ThreadPool pool(2);
  const auto draw = [](size_t rows, uint64_t seed) {
    Table inputs = random_table(rows, 128, seed);
    for (size_t i = 0; i < inputs.values.size(); ++i)
      inputs.values[i] = 5 + inputs.values[i] * (i % 4 == 1 ? 1 : 0.02F);
    return inputs;
  };
  const Table weights = random_table(256, 128, 1);
  const LowRankFit fit = fit_low_rank(weights, std::vector<float>(256, 1), draw(1000, 2), 64, pool);
  const double noise = 3 * 0.02 * 0.02;
  EXPECT_LT(unexplained(fit, 32, weights, draw(200, 3), pool), 1.2 * noise);
  EXPECT_LT(unexplained(fit, 64, weights, draw(200, 3), pool), 0.7 * noise);
}

TEST(LowRank, SurvivesInputsAndWeightsThatSpanNothing) {
  ThreadPool pool(1);
  for (const auto& [weights, inputs] : {std::pair(Table(64, 64), random_table(40, 64, 1)),
                                        {random_table(64, 64, 1), Table(3, 64)}}) {
    const LowRankFit fit = fit_low_rank(weights, std::vector<float>(64, 1), inputs, 32, pool);
    for (const Table* table : {&fit.directions, &fit.loadings}) {
      EXPECT_TRUE(
          std::ranges::all_of(table->values, [](float value) { return std::isfinite(value); }));
    }
  }
}

TEST(Thresholds, EachCandidateSaysWhatItsChoiceDoes) {
  ThreadPool pool(2);
  const FfnSpec ffn = random_ffn(WeightType::kF16, 128, 64, Activation::kSilu);
  const LayerBench bench(ffn, pool);
  const Activity activity = bench.activity(random_table(300, 64, 1));
  const LayerFit fit = fit_thresholds(ffn, activity, bench.down_norms(), pool);
  ASSERT_GT(fit.candidates.size(), 50);
  const auto mean = [](const std::vector<float>& rates) {
    return std::accumulate(rates.begin(), rates.end(), 0.0) / rates.size();
  };
  for (const Candidate& candidate : fit.candidates) {
    const NeuronRates rates = count_rates(activity, {}, fit.profile.thresholding, candidate.choice);
    ASSERT_NEAR(mean(rates.fired), candidate.fired, 1e-6);
    ASSERT_NEAR(ffn_cost(ffn, {1, mean(rates.selected), mean(rates.fired)}, false) / candidate.cost,
                1, 1e-6);
  }
  const double everything =
      std::inner_product(fit.profile.magnitudes.begin(), fit.profile.magnitudes.end(),
                         fit.profile.magnitudes.begin(), 0.0);
  EXPECT_TRUE(std::ranges::is_sorted(fit.candidates, {}, &Candidate::error));
  EXPECT_GT(fit.candidates.back().error, 0.5 * everything);
  EXPECT_LE(fit.candidates.back().error, 1.0001 * everything);
}

// Like layers, in which a threshold t drops that share of the cost at an error of t³. The model is
// as sensitive to each as `weights` says, and the layers' errors add up to more than their sum.
class Budget : public testing::Test, public Evaluator {
 protected:
  Budget() : fits(weights.size()) {
    for (LayerFit& fit : fits) {
      for (int step = 0; step < 100; ++step) {
        const float t = static_cast<float>(step) / 100;
        fit.candidates.push_back({{step == 0 ? Selector::kAll : Selector::kThreshold, t},
                                  1e6F * (1 - t),
                                  1 - t,
                                  t * t * t});
      }
    }
  }

  Divergences measure(std::span<const LayerChoice> choices, Text text) override {
    double kl = 0;
    for (size_t i = 0; i < choices.size(); ++i)
      kl += weights[i] * std::pow(choices[i].threshold, 3);
    if (text == Text::kSample) return {kl};
    const double usual = 3 * kl + (kl > 0 ? floor : 0);
    return {0.9 * usual + 0.1 * usual * rare_excess,
            {{usual, 0.1 * kl}, {usual * rare_excess, 0.1 * kl}}};
  }

  const std::vector<double> weights = {0.01, 0.04, 0.16, 1000};
  std::vector<LayerFit> fits;
  double floor = 0;
  double rare_excess = 1;  // A tenth of the text is of a kind that suffers this much more.
};

TEST_F(Budget, GoesToTheLayersThatBearItBest) {
  const std::vector<double> sensitivities = measure_sensitivities(fits, 4, *this);
  for (size_t i = 0; i < 4; ++i) EXPECT_NEAR(sensitivities[i] / weights[i], 1, 1e-5);
  const std::vector<LayerChoice> choices = share_budget(fits, sensitivities, 0.005);
  // Equal marginal costs: weight * t² is the same in each.
  EXPECT_NEAR(choices[0].threshold, 2 * choices[1].threshold, 0.02);
  EXPECT_NEAR(choices[1].threshold, 2 * choices[2].threshold, 0.02);
  EXPECT_EQ(choices[3].selector, Selector::kAll);
}

TEST_F(Budget, IsKeptAsMeasuredAndNotAsPredicted) {
  const Mode mode = search_mode(fits, weights, 0.02, *this);
  EXPECT_EQ(mode.mean_kl, measure(mode.choices, Text::kAll).mean);
  EXPECT_LT(mode.mean_kl, 0.02);
  EXPECT_GT(mode.mean_kl, 0.013);
}

TEST_F(Budget, IsKeptOnEachKindOfText) {
  rare_excess = 3;
  const Mode mode = search_mode(fits, weights, 0.02, *this);
  const double worst = measure(mode.choices, Text::kAll).kinds[1].mean;
  EXPECT_LT(worst, 0.02);
  EXPECT_GT(worst, 0.013);
}

TEST_F(Budget, ThatNothingKeepsLeavesTheModelExact) {
  floor = 0.03;
  EXPECT_EQ(search_mode(fits, weights, 0.02, *this).choices, std::vector<LayerChoice>(4));
}

}  // namespace
}  // namespace hearth
