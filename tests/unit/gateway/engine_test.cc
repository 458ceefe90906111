#include "gateway/engine/engine.h"

#include <gtest/gtest.h>

#include <future>

#include "tests/support/expect_error.h"
#include "tests/unit/gateway/fake_runner.h"

namespace hearth {
namespace {

using namespace std::chrono_literals;

std::unique_ptr<StepRunner> start_fake(const std::stop_token& /*stop*/) {
  return std::make_unique<FakeRunner>();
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
  Engine engine({.limits = kLimits, .policy = {.max_waiting = 2}}, start_fake({}), start_fake);
  const auto refuses = [&](const Tokens& prompt, std::initializer_list<std::string_view> words) {
    return fails_with(ErrorCode::kBadInput, words, [&] { engine.submit(greedy(prompt, 1)); });
  };
  EXPECT_TRUE(refuses({}, {"empty"}));
  EXPECT_TRUE(refuses({1, 101}, {"101"}));
  EXPECT_TRUE(refuses({-1}, {"-1"}));
  EXPECT_TRUE(refuses(Tokens(120), {"120", "100"}));
  EXPECT_TRUE(fails_with(ErrorCode::kExhausted, {"try again"},
                         [&] { engine.submit_all(std::vector(3 + 2 + 1, greedy({1}, 1))); }));
}

TEST(Engines, AnswerAndTakeRequestsWhileTheySample) {
  Engine engine({kLimits}, start_fake({}), start_fake);
  std::promise<void> sampling;
  std::promise<void> asked;
  Request request = greedy({1}, 1);
  request.is_end = [&](int32_t /*token*/) {
    sampling.set_value();
    EXPECT_EQ(asked.get_future().wait_for(60s), std::future_status::ready);
    return false;
  };
  engine.submit(request);
  sampling.get_future().wait();
  EXPECT_TRUE(engine.ready());
  EXPECT_EQ(engine.stats().running, 1);
  const auto second = engine.submit(greedy({2}, 1));
  asked.set_value();
  EXPECT_EQ(collect(*second).tokens, continuation({2}, 1));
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

TEST(Engines, CallersOnManyThreadsAreWokenAndMayLeaveAtAnyTime) {
  Engine engine({.limits = kLimits, .policy = {.reuses_prefixes = true}}, start_fake({}),
                start_fake);
  std::vector<std::jthread> callers;
  callers.reserve(8);
  for (int32_t caller = 0; caller < 8; ++caller) {
    callers.emplace_back([&engine, caller] {
      for (int32_t i = 0; i < 30; ++i) {
        size_t wakes = 0;  // Not atomic: cancel() orders it.
        const Tokens prompt(20 + i, caller % 3);
        Request request = greedy(prompt, 10);
        request.hooks.wake = [&wakes] { ++wakes; };
        const auto generation = engine.submit(std::move(request));
        const bool stays = i % 3 > 0;
        const Tokens answer = stays ? collect(*generation).tokens : Tokens();
        generation->cancel();
        EXPECT_EQ(answer, continuation(prompt, stays ? 10 : 0));
        EXPECT_GE(wakes, answer.size());
        EXPECT_LE(engine.stats().running, kLimits.sequences);
      }
    });
  }
}

}  // namespace
}  // namespace hearth
