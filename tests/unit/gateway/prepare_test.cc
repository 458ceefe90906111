#include <gtest/gtest.h>

#include <cmath>

#include "gateway/tools/distribution.h"
#include "gateway/tools/prepare/passages.h"
#include "gateway/tools/prepare/work_sizes.h"
#include "tests/support/expect_error.h"
#include "tests/support/numbers.h"

namespace hearth {
namespace {

TEST(Distribution, DivergesAsWorkedOutByHand) {
  const std::vector<float> even = {7, 7};
  const std::vector<float> leaning = {-100 + std::log(3.0F), -100};
  EXPECT_NEAR(kl_divergence(even, leaning), 0.5 * std::log(0.5 / 0.75) + 0.5 * std::log(0.5 / 0.25),
              1e-5);
  EXPECT_EQ(kl_divergence(leaning, leaning), 0);
  EXPECT_TRUE(fails_with(ErrorCode::kInternal, {"not finite"}, [&] {
    kl_divergence(even, std::vector<float>{1, NAN});
  }));
}

TEST(Distribution, LosesNextToNothingByPacking) {
  std::vector<float> logits = random_values(5000, 1);
  for (float& logit : logits) logit *= 50;
  EXPECT_LT(kl_divergence(PackedLogits(logits).unpacked(), logits), 2e-7);
}

TEST(WorkSizes, FitTheTimeAndTheDisk) {
  constexpr size_t kDisk = size_t{4} << 30;
  for (const auto& [shape, tokens_per_second] : {std::pair("1b", 150.0),
                                                 {"7b", 25.0},
                                                 {"70b", 40.0},
                                                 {"opt-6.7b", 500.0},
                                                 {"opt-30b", 80.0}}) {
    const Model model = open_model({.synthetic_shape = shape});
    const WorkRates rates{1 / tokens_per_second, 300e9};
    const WorkSizes sizes = size_work(model, rates, {1200, kDisk});
    EXPECT_LE(WorkTimes(model, sizes, rates, true).total(), 1200) << shape;
    EXPECT_LE(observed_bytes(model, sizes.observed()), kDisk) << shape;
    EXPECT_GE(sizes.held_out, 256) << shape;
    EXPECT_EQ(size_work(model, rates, {1, kDisk, 5000}).tokens, 5000);
  }
}

TEST(Passages, AreJoinedUpToTheLastLearnedPosition) {
  EXPECT_EQ(sequence_length(open_model({.synthetic_shape = "opt-6.7b"}), 2048), 2048);
  EXPECT_EQ(sequence_length(open_model({.synthetic_shape = "7b"}), 2048), kLongestPassage);
  const std::vector<Passage> passages = {{1, 2, 3}, {4, 5, 6}, {7, 8}};
  EXPECT_EQ(join_passages(passages, 5), (std::vector<Passage>{{1, 2, 3, 4, 5}, {7, 8}}));
}

}  // namespace
}  // namespace hearth
