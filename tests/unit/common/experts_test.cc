#include <algorithm>
#include <cmath>

#include "common/neurons/expert_runner.h"
#include "tests/support/numbers.h"

namespace hearth {
namespace {

constexpr size_t kExpertCount = 5;

// Tokens that each list some of the experts, or none.
struct RoutedTokens {
  RoutedTokens(size_t tokens, size_t width) : input(roundable_values(tokens * width, 1)) {
    for (size_t token = 0; token < tokens; ++token) {
      lists.push_back(random_subset(kExpertCount, token == 2 ? 0 : 0.7, token));
      weights.push_back(random_values(lists.back().size(), token));
      selections.push_back({Selection::Kind::kExperts, lists.back(), weights.back()});
    }
  }

  std::vector<float> input;
  std::vector<std::vector<uint32_t>> lists;
  std::vector<std::vector<float>> weights;
  std::vector<Selection> selections;
};

TEST(ExpertRunner, GivesTheWeightedSumWithTheSameBitsInAnyBatchAndOnAnyThreads) {
  using enum WeightType;
  // More tokens than an expert takes at once, and sizes that end within a tile.
  constexpr size_t kTokens = 60;
  for (const RandomExperts& experts :
       {RandomExperts(kExpertCount, kF16, 96, 160), RandomExperts(kExpertCount, kQ4_0, 288, 96),
        RandomExperts(kExpertCount, kQ4_K, 256, 256, kQ6_K),
        RandomExperts(kExpertCount, kF32, 64, 96, kQ8_0)}) {
    const size_t width = experts.shape.width();
    const RoutedTokens routed(kTokens, width);
    const Expected expected = experts.expected(routed.selections, routed.input);
    for (const Kernels* kernels : available_kernels()) {
      SCOPED_TRACE(fmt::format("{} in {}", info(experts.shape.up.type).name, kernels->name));
      std::vector<float> together(routed.input.size(), NAN);
      ThreadPool one(1);
      const FfnStats stats =
          ExpertRunner(*kernels, one)
              .run(experts.shape, experts.blocks, {routed.input, routed.selections, together});
      EXPECT_TRUE(agrees(together, expected));
      EXPECT_EQ(stats.bytes_read, kExpertCount * experts.shape.bytes());

      ThreadPool many(5);
      const ThreadPool::Awake awake(many);
      ExpertRunner runner(*kernels, many);
      std::vector<float> apart(together.size(), NAN);
      const FfnJob job{routed.input, routed.selections, apart};
      for (size_t token = 0; token < 6; ++token)
        runner.run(experts.shape, experts.blocks, job.slice(token, 1));
      runner.run(experts.shape, experts.blocks, job.slice(6, kTokens - 6));
      EXPECT_EQ(apart, together);
    }
  }
}

TEST(ExpertRunner, RefusesWhatIsNoAscendingListOfItsExpertsWithWeights) {
  const RandomExperts experts(2, WeightType::kF32, 32, 32);
  ThreadPool pool(1);
  ExpertRunner runner(select_kernels(), pool);
  std::vector<float> values(32);
  const auto run = [&](Selection::Kind kind, std::vector<uint32_t> list, size_t weights) {
    const Selection selection{kind, list, std::span(values).first(weights)};
    runner.run(experts.shape, experts.blocks, {values, {&selection, 1}, values});
  };
  EXPECT_THROW(run(Selection::Kind::kExperts, {2}, 1), Error);
  EXPECT_THROW(run(Selection::Kind::kExperts, {1, 0}, 2), Error);
  EXPECT_THROW(run(Selection::Kind::kExperts, {0, 1}, 1), Error);
  EXPECT_THROW(run(Selection::Kind::kAll, {}, 0), Error);
}

}  // namespace
}  // namespace hearth
