#include "gateway/engine/engine.h"

#include <gtest/gtest.h>

#include <cmath>

#include "common/kernels/layout.h"
#include "tests/support/expect_error.h"

namespace hearth {
namespace {

using namespace std::chrono_literals;
using Tokens = std::vector<int32_t>;

constexpr EngineLimits kLimits{
    .vocabulary = 101, .context = 100, .sequences = 3, .step_tokens = 16};
constexpr int32_t kKillsWorker = 99;  // These two only as a sequence's first token.
constexpr int32_t kGivesNan = 98;

int32_t successor(std::span<const int32_t> tokens) {
  int32_t hash = 1;
  for (const int32_t token : tokens) hash = (hash * 7 + token) % 97;
  return hash;
}

Tokens continuation(Tokens tokens, size_t count) {
  for (size_t i = 0; i < count; ++i) tokens.push_back(successor(tokens));
  return {tokens.end() - count, tokens.end()};
}

// A model whose next token depends on all that it finds in the sequence's pages.
class FakeRunner final : public StepRunner {
 public:
  StepResult run(const Step& step) override {
    logits_.clear();
    size_t tokens = 0;
    for (const Step::Slice& slice : step.slices) {
      Tokens seen;
      for (size_t i = 0; i < slice.first_position + slice.tokens.size(); ++i) {
        int32_t& cached = cache_.at(slice.pages[i / kPageTokens] * kPageTokens + i % kPageTokens);
        if (i >= slice.first_position) cached = slice.tokens[i - slice.first_position];
        seen.push_back(cached);
      }
      tokens += slice.tokens.size();
      if (seen[0] == kKillsWorker) fail(ErrorCode::kUnavailable, "the worker died");
      if (slice.outputs == 0) continue;
      logits_.resize(logits_.size() + kLimits.vocabulary);
      logits_[logits_.size() - kLimits.vocabulary + successor(seen)] =
          seen[0] == kGivesNan ? NAN : 1;
    }
    EXPECT_LE(tokens, kLimits.step_tokens);
    EXPECT_LE(step.slices.size(), kLimits.sequences);
    return {logits_};
  }

  void check() override {}

 private:
  Tokens cache_ = Tokens(kLimits.kv_pages() * kPageTokens);
  std::vector<float> logits_;
};

std::unique_ptr<StepRunner> start_fake(const std::stop_token& /*stop*/) {
  return std::make_unique<FakeRunner>();
}

Request greedy(Tokens prompt, std::optional<size_t> max_tokens) {
  return {std::move(prompt), max_tokens, {.temperature = 0}};
}

Generation::Update collect(Generation& generation) {
  Generation::Update all;
  while (!all.finish) {
    const Generation::Update update = generation.wait(1s);
    all.tokens.insert(all.tokens.end(), update.tokens.begin(), update.tokens.end());
    all.finish = update.finish;
  }
  return all;
}

TEST(Engines, ManyRequestsEachGetTheirOwnAnswer) {
  Engine engine({kLimits}, start_fake({}), start_fake);
  std::vector<Request> requests;
  requests.reserve(20);
  for (int32_t i = 0; i < 20; ++i) requests.push_back(greedy(Tokens(1 + 3 * i, i), 40 - i));
  const auto generations = engine.submit_all(requests);
  for (size_t i = 0; i < requests.size(); ++i) {
    EXPECT_EQ(collect(*generations[i]).tokens, continuation(requests[i].prompt, 40 - i)) << i;
  }
  EXPECT_EQ(engine.stats().prefill.tokens, 590);
  EXPECT_EQ(engine.stats().generated_tokens, 610);
}

TEST(Engines, WithPromptsFirstEveryDecodeStepHoldsTheWholeBatch) {
  Engine engine({.limits = kLimits, .policy = {.prompts_first = true}}, start_fake({}), start_fake);
  for (const auto& generation : engine.submit_all(std::vector(3, greedy(Tokens(40, 1), 3)))) {
    EXPECT_EQ(collect(*generation).tokens, continuation(Tokens(40, 1), 3));
  }
  EXPECT_EQ(engine.stats().decode.tokens, 3 * 2);
}

TEST(Engines, EachWayToFinish) {
  Engine engine({kLimits}, start_fake({}), start_fake);
  const Generation::Update full = collect(*engine.submit(greedy({1}, std::nullopt)));
  EXPECT_EQ(full.tokens, continuation({1}, 99));
  EXPECT_EQ(full.finish, FinishReason::kLength);
  EXPECT_EQ(collect(*engine.submit(greedy({1}, 0))).tokens, Tokens());

  Request request = greedy({1}, 50);
  request.is_end = [&](int32_t token) { return token == full.tokens[2]; };
  const Generation::Update ended = collect(*engine.submit(request));
  EXPECT_EQ(ended.tokens, continuation({1}, 2));
  EXPECT_EQ(ended.finish, FinishReason::kStop);
}

TEST(Engines, BadRequestsAndAFullQueueAreRefused) {
  Engine engine({.limits = kLimits, .max_waiting = 2}, start_fake({}), start_fake);
  const auto refuses = [&](const Tokens& prompt, std::initializer_list<std::string_view> words) {
    return fails_with(ErrorCode::kBadInput, words, [&] { engine.submit(greedy(prompt, 1)); });
  };
  EXPECT_TRUE(refuses({}, {"empty"}));
  EXPECT_TRUE(refuses({1, 101}, {"101"}));
  EXPECT_TRUE(refuses({-1}, {"-1"}));
  EXPECT_TRUE(refuses(Tokens(120), {"120", "100"}));
  EXPECT_TRUE(fails_with(ErrorCode::kExhausted, {"try again"},
                         [&] { engine.submit_all(std::vector(3, greedy({1}, 1))); }));
}

TEST(Engines, NanLogitsFailOnlyTheirOwnRequest) {
  Engine engine({kLimits}, start_fake({}), start_fake);
  const auto generations = engine.submit_all({greedy({kGivesNan}, 5), greedy({1}, 5)});
  EXPECT_TRUE(
      fails_with(ErrorCode::kInternal, {"not a number"}, [&] { collect(*generations[0]); }));
  EXPECT_EQ(collect(*generations[1]).tokens, continuation({1}, 5));
}

TEST(Engines, AWorkersDeathFailsTheRunningAndSparesTheWaiting) {
  Engine engine({.limits = kLimits, .restart_attempts = 1}, start_fake({}), start_fake);
  const auto generations = engine.submit_all(
      {greedy({1}, 5), greedy({kKillsWorker}, 5), greedy({2}, 5), greedy({3}, 5)});
  for (size_t i = 0; i < 3; ++i) {
    EXPECT_TRUE(fails_with(ErrorCode::kUnavailable, {"died"}, [&] { collect(*generations[i]); }));
  }
  EXPECT_EQ(collect(*generations[3]).tokens, continuation({3}, 5));
  EXPECT_EQ(engine.stats().restarts, 1);
}

TEST(Engines, RestartsEndAndNameTheirCause) {
  std::atomic<int> attempts = 0;
  Engine engine({.limits = kLimits, .restart_attempts = 2}, start_fake({}),
                [&](const std::stop_token& /*stop*/) -> std::unique_ptr<StepRunner> {
                  ++attempts;
                  fail(ErrorCode::kExhausted, "no memory");
                });
  const auto generations = engine.submit_all(std::vector(4, greedy({kKillsWorker}, 5)));
  EXPECT_TRUE(
      fails_with(ErrorCode::kUnavailable, {"no memory"}, [&] { collect(*generations[3]); }));
  EXPECT_EQ(attempts, 2);
  EXPECT_FALSE(engine.ready());
  EXPECT_TRUE(
      fails_with(ErrorCode::kUnavailable, {"no memory"}, [&] { engine.submit(greedy({1}, 1)); }));
}

TEST(Scheduling, DecodingGoesOnBesideALongPromptAndCancellingFreesItsPages) {
  Scheduler scheduler(kLimits);
  FakeRunner runner;
  Step step;
  std::list<Sequence> arrivals;
  arrivals.emplace_back(greedy({1}, 50), kLimits);
  const auto long_one = arrivals.emplace_back(greedy(Tokens(90, 2), 5), kLimits).generation;
  scheduler.add(arrivals);
  for (int i = 0; i < 3; ++i) {
    scheduler.plan(step);
    ASSERT_EQ(step.slices.size(), 2);
    EXPECT_EQ(step.slices[1].tokens.size(), 15);
    EXPECT_EQ(scheduler.complete(runner.run(step).logits).generated_tokens, 1);
  }
  EXPECT_EQ(scheduler.free_pages(), kLimits.kv_pages() - 3);
  long_one->cancel();
  scheduler.plan(step);
  EXPECT_EQ(step.slices.size(), 1);
  EXPECT_EQ(scheduler.free_pages(), kLimits.kv_pages() - 1);
}

}  // namespace
}  // namespace hearth
