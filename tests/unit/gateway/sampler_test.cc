#include "gateway/engine/sampler.h"

#include <gtest/gtest.h>

#include <cmath>

#include "tests/support/expect_error.h"

namespace hearth {
namespace {

// Draws from tokens whose chances at temperature 1 are 0.1, 0.4, 0.2 and 0.3.
void expect_shares(SamplingOptions options, const std::vector<double>& weights) {
  constexpr int kDraws = 20000;
  const std::vector<float> logits = {50, 50 + std::log(4.0F), 50 + std::log(2.0F),
                                     50 + std::log(3.0F)};
  options.seed = 1;
  Sampler sampler(options);
  std::vector<int> counts(logits.size());
  for (int i = 0; i < kDraws; ++i) ++counts.at(sampler.sample(logits));
  const double total = weights[0] + weights[1] + weights[2] + weights[3];
  for (size_t id = 0; id < counts.size(); ++id) {
    const double chance = weights[id] / total;
    EXPECT_NEAR(counts[id], kDraws * chance, 4 * std::sqrt(kDraws * chance * (1 - chance))) << id;
  }
}

TEST(Sampling, FollowsTheSoftmax) { expect_shares({1, 0, 1}, {1, 4, 2, 3}); }
TEST(Sampling, HalfTheTemperatureSquaresTheOdds) { expect_shares({0.5F, 0, 1}, {1, 16, 4, 9}); }
TEST(Sampling, MinPComparesWithTheLikeliest) {
  expect_shares({.temperature = 1, .top_p = 1, .min_p = 0.4F}, {0, 4, 2, 3});
}
TEST(Sampling, ABiasMultipliesTheOdds) {
  expect_shares({.temperature = 1, .top_p = 1, .logit_bias = {{0, std::log(5.0F)}, {1, -100}}},
                {5, 0, 2, 3});
}

TEST(Sampling, PenaltiesFollowWhatHasOccurred) {
  const auto four_tokens = [](SamplingOptions options, const std::vector<float>& logits) {
    options.temperature = 0;
    Sampler sampler(options, std::vector<int32_t>{0});
    std::vector<int32_t> tokens(4);
    for (int32_t& token : tokens) token = sampler.sample(logits);
    return tokens;
  };
  // Only the repetition penalty counts the prompt, and only the frequency penalty grows.
  EXPECT_EQ(four_tokens({.presence_penalty = 0.6F}, {3, 2.5F, 1}), (std::vector{0, 1, 0, 0}));
  EXPECT_EQ(four_tokens({.frequency_penalty = 0.3F}, {3, 2.5F, 1}), (std::vector{0, 0, 1, 0}));
  EXPECT_EQ(four_tokens({.repetition_penalty = 2}, {3, 2.5F, 1}), (std::vector{1, 0, 0, 0}));
  EXPECT_EQ(four_tokens({.repetition_penalty = 2}, {-2, -3, -9}), (std::vector{1, 0, 0, 0}));
}

TEST(Sampling, TopKKeepsTheLikeliest) { expect_shares({1, 2, 1}, {0, 4, 0, 3}); }
TEST(Sampling, TopPKeepsTheTokenThatCrossesIt) { expect_shares({1, 0, 0.75F}, {0, 4, 2, 3}); }
TEST(Sampling, TopPCountsWhatTopKLeft) { expect_shares({1, 3, 0.75F}, {0, 4, 0, 3}); }
TEST(Sampling, TopPOfZeroKeepsOne) { expect_shares({1, 0, 0}, {0, 1, 0, 0}); }
TEST(Sampling, ATinyTemperatureIsGreedy) { expect_shares({1e-40F, 0, 1}, {0, 1, 0, 0}); }

TEST(Sampling, GreedyTakesTheFirstOfEquals) {
  EXPECT_EQ(Sampler({.temperature = 0}).sample(std::vector<float>{-3, -1, -1}), 1);
}

TEST(Sampling, ASeedRepeatsAndAnotherDiffers) {
  const auto draws = [](uint64_t seed) {
    Sampler sampler({1, 0, 1, seed});
    std::vector<int32_t> tokens(20);
    for (int32_t& token : tokens) token = sampler.sample(std::vector<float>(100));
    return tokens;
  };
  EXPECT_EQ(draws(0), draws(0));
  EXPECT_NE(draws(0), draws(1));
  EXPECT_NE(draws(kRandomSeed), draws(kRandomSeed));
}

TEST(Sampling, BadOptionsAndLogitsAreErrors) {
  for (const SamplingOptions& options :
       {SamplingOptions{NAN}, {-1}, {INFINITY}, {1, 0, NAN}, {1, 0, 1.5F}}) {
    EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"must be"}, [&] { Sampler{options}; }));
  }
  EXPECT_TRUE(fails_with(ErrorCode::kInternal, {"not a number"}, [] {
    Sampler({.temperature = 0}).sample(std::vector<float>{1, NAN});
  }));
}

}  // namespace
}  // namespace hearth
