#include "gateway/engine/scheduler.h"

#include <numeric>

#include "tests/support/expect_error.h"
#include "tests/unit/gateway/fake_runner.h"

namespace hearth {
namespace {

// A scheduler and a fake model, stepped by hand.
struct Rig {
  explicit Rig(Scheduler::Policy policy = {.reuses_prefixes = true},
               const EngineLimits& sizes = kLimits)
      : limits(sizes), scheduler(sizes, policy), runner(sizes) {}

  std::shared_ptr<Generation> add(Request request, const std::string& client = "") {
    request.client = client;
    std::list<Sequence> arrivals;
    auto generation = arrivals.emplace_back(std::move(request), limits).generation;
    scheduler.add(arrivals);
    return generation;
  }

  bool advance() {
    scheduler.plan(step);
    if (step.slices.empty()) return false;
    scheduler.decode(runner.run(step).logits);
    computed += scheduler.complete().prompt_tokens;
    return true;
  }

  void finish() {
    while (advance()) {
    }
    EXPECT_EQ(scheduler.state().running + scheduler.state().waiting, 0);
    EXPECT_EQ(scheduler.state().used_kv_pages, 0);
  }

  // Runs it alone, checks its answer, and returns how much of the prompt was reused.
  size_t reused_by(const Tokens& prompt, uint64_t scope = 0, size_t system_tokens = 0) {
    Request request = greedy(prompt, 5);
    request.prefix_scope = scope;
    request.system_tokens = system_tokens;
    const auto generation = add(std::move(request));
    computed = 0;
    finish();
    const Generation::Update update = generation->wait({});
    EXPECT_EQ(update.tokens, continuation(prompt, 5));
    const size_t reused = prompt.size() - computed;
    EXPECT_EQ(update.cost.cached_tokens, reused / kPageTokens * kPageTokens);
    return reused;
  }

  EngineLimits limits;
  Scheduler scheduler;
  FakeRunner runner;
  Step step;
  size_t computed = 0;
};

Tokens counting(size_t count, int32_t first = 0) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

Tokens joined(Tokens tokens, const Tokens& more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
  return tokens;
}

TEST(Scheduling, DecodingGoesOnBesideALongPrompt) {
  Rig rig({.prompt_tokens_beside_decoding = 10});
  const auto decoding = rig.add(greedy({1}, 50));
  rig.advance();
  rig.add(greedy(Tokens(90, 2), 5));
  for (int i = 0; i < 3; ++i) {
    rig.advance();
    ASSERT_EQ(rig.step.slices.size(), 2);
    EXPECT_EQ(rig.step.slices[1].tokens.size(), 10);
  }
  EXPECT_EQ(decoding->wait({}).tokens, continuation({1}, 4));
}

TEST(Scheduling, AShortPromptPassesALongOne) {
  Rig rig;
  rig.add(greedy(Tokens(90, 2), 5));
  const auto brief = rig.add(greedy({1, 2, 3}, 1));
  rig.advance();
  EXPECT_TRUE(brief->wait({}).finish);
  EXPECT_EQ(rig.computed, kLimits.step_tokens);
}

TEST(Scheduling, ACallerThatLeavesInAnyPhaseFreesItsPagesBeforeTheNextStep) {
  for (const int steps : {0, 2, 8}) {  // Waiting, in the prompt, and decoding.
    for (const bool tells : {true, false}) {
      Rig rig;
      bool gone = false;
      Request request = greedy(Tokens(70, 2), 20);
      request.hooks.is_gone = [&gone] { return gone; };
      const auto generation = rig.add(std::move(request));
      for (int i = 0; i < steps; ++i) rig.advance();
      EXPECT_EQ(rig.scheduler.state().used_kv_pages > 0, steps > 0);
      gone = !tells;
      if (tells) generation->cancel();
      EXPECT_FALSE(rig.advance());
      rig.finish();
    }
  }
}

TEST(PrefixReuse, ASecondTurnComputesOnlyWhatFollowsTheFirstPrompt) {
  for (const size_t length : {5, 32, 45, 64}) {
    Rig rig;
    const Tokens first = counting(length);
    EXPECT_EQ(rig.reused_by(first), 0);
    EXPECT_EQ(rig.reused_by(first),
              (length - 1) / 32 * 32);  // The last position's logits are needed.
    EXPECT_EQ(rig.reused_by(joined(joined(first, continuation(first, 5)), {7, 8})), length);
  }
}

TEST(PrefixReuse, PartOfAPageTellsNothingOfItsRest) {
  Rig rig;
  rig.reused_by(counting(62));
  EXPECT_EQ(rig.reused_by(joined(counting(61), Tokens(20, 90))), 32);
  EXPECT_EQ(rig.reused_by(joined(counting(30), Tokens(20, 90))), 0);
  EXPECT_EQ(rig.reused_by(counting(70)), 62);
}

TEST(PrefixReuse, RunningSequencesShareTheirPages) {
  Rig rig;
  for (const int32_t last : {90, 91, 92}) rig.add(greedy(joined(counting(64), {last}), 20));
  while (rig.step.slices.size() < 3) rig.advance();
  EXPECT_EQ(rig.scheduler.state().used_kv_pages, 2 + 3);
  EXPECT_EQ(rig.computed, 64 + 3);
}

TEST(PrefixReuse, StopsAtAScopeAFailureOrThePolicy) {
  Rig rig;
  rig.reused_by(counting(40));
  EXPECT_EQ(rig.reused_by(counting(40), 1), 0);
  rig.add(greedy(counting(80), 1));
  rig.advance();
  rig.scheduler.abort_running(Error(ErrorCode::kUnavailable, "the worker died"));
  rig.runner = FakeRunner();
  EXPECT_EQ(rig.reused_by(counting(40)), 0);
  rig.add(greedy({kGivesNan}, 1));
  rig.finish();
  EXPECT_EQ(rig.reused_by(counting(40)), 0);

  Rig plain(Scheduler::Policy{});
  plain.reused_by(counting(40));
  EXPECT_EQ(plain.reused_by(counting(40)), 0);
}

Rig with_state(size_t checkpoints) {
  return Rig({.reuses_prefixes = true}, {.vocabulary = 101,
                                         .context = 5000,
                                         .sequences = 2,
                                         .step_tokens = 500,
                                         .kv_tokens = 20000,
                                         .has_state = true,
                                         .checkpoints = checkpoints});
}

TEST(Checkpoints, StandNearAPromptsEndAfterItsSystemMessageAndWherePromptsPart) {
  Rig rig = with_state(8);
  const auto branch = [](size_t shared, int32_t rest) {
    return joined(Tokens(shared, 1), Tokens(200, rest));
  };
  EXPECT_EQ(rig.reused_by(Tokens(490, 1), 0, 100), 0);
  EXPECT_EQ(rig.reused_by(branch(475, 2)), 448);
  EXPECT_EQ(rig.reused_by(branch(300, 3)), 96);
  EXPECT_EQ(rig.reused_by(branch(300, 4)), 288);
  EXPECT_EQ(rig.reused_by(branch(90, 5)), 0);
  EXPECT_EQ(rig.reused_by(branch(300, 4), 1), 0);
}

TEST(Checkpoints, StandAtIntervalsInALongPrompt) {
  Rig rig = with_state(8);
  rig.reused_by(Tokens(4900, 1));
  EXPECT_GE(rig.reused_by(joined(Tokens(4000, 1), {2})), Checkpoints::kInterval);
}

TEST(Checkpoints, ManyShortTurnsLeaveTheOneAfterALongSystemMessage) {
  Rig rig = with_state(3);
  Tokens chat(1100, 1);
  for (int turn = 0; turn < 30; ++turn) {
    EXPECT_GE(rig.reused_by(chat = joined(chat, Tokens(50, 2)), 0, 1024),
              turn > 0 ? chat.size() - 50 - 48 : 0);
  }
  EXPECT_EQ(rig.reused_by(joined(Tokens(1030, 1), {3})), 1024);
}

TEST(Checkpoints, QuestionsThatShareASystemMessageReadItOnce) {
  Rig rig = with_state(3);
  const auto question = [](int32_t word) { return joined(Tokens(320, 1), Tokens(70, word)); };
  for (const int32_t word : {2, 3}) {
    Request request = greedy(question(word), 1);
    request.system_tokens = 320;
    rig.add(std::move(request));
  }
  rig.finish();
  EXPECT_EQ(rig.computed, 320 + 2 * 70);
  for (int32_t word = 4; word < 20; ++word) EXPECT_EQ(rig.reused_by(question(word), 0, 320), 320);
}

TEST(Fairness, ClientsTakeTurns) {
  Rig rig({}, {kLimits.vocabulary, kLimits.context, 1, 16});
  std::string order;
  for (const char client : std::string("aaaabbc")) {
    Request request = greedy({1}, 1);
    request.hooks.wake = [&order, client] { order += client; };
    rig.add(std::move(request), {client});
  }
  rig.finish();
  EXPECT_EQ(order, "abcabaa");
}

TEST(Fairness, ATenantWithManyClientsDoesNotShutOutAnother) {
  Rig rig({.max_waiting = 2}, {kLimits.vocabulary, kLimits.context, 1, 16});
  std::string order;
  for (const char client : std::string("abcZ")) {
    Request request = greedy({1}, 1);
    request.tenant = client == 'Z' ? 1 : 0;
    request.hooks.wake = [&order, client] { order += client; };
    rig.add(std::move(request), {client});
  }
  rig.finish();
  EXPECT_EQ(order, "caZb");  // The first is the refusal.
}

TEST(Fairness, AFullQueueRefusesWhoeverWouldWaitLongest) {
  Rig rig({.max_waiting = 2}, {kLimits.vocabulary, kLimits.context, 1, 16});
  const auto is_full = [](auto action) {
    return fails_with(ErrorCode::kExhausted, {"full"}, action);
  };
  rig.add(greedy({1}, 50), "a");
  rig.advance();
  const auto kept = rig.add(greedy({1}, 1), "a");
  const auto last = rig.add(greedy({1}, 1), "a");
  EXPECT_TRUE(is_full([&] { rig.add(greedy({1}, 1), "a"); }));
  rig.add(greedy({1}, 1), "b");
  EXPECT_TRUE(is_full([&] { last->wait({}); }));
  EXPECT_TRUE(is_full([&] { rig.add(greedy({1}, 1), "c"); }));
  kept->cancel();
  rig.add(greedy({1}, 1), "c");
  EXPECT_EQ(rig.scheduler.state().waiting, 2);
}

struct RandomCall {
  Tokens prompt;
  size_t length = 0;
  bool scores = false;
  std::shared_ptr<Generation> generation;
  bool cancelled = false;
};

RandomCall add_random_call(Rig& rig, Random& random) {
  RandomCall call;
  // Few choices at few points, so that prompts share much.
  for (size_t parts = 1 + random.next() % 4; parts > 0; --parts) {
    call.prompt = joined(
        call.prompt, Tokens(1 + random.next() % 3 * 15, static_cast<int32_t>(random.next() % 2)));
  }
  call.length = random.next() % (rig.limits.context - call.prompt.size());
  call.scores = random.next() % 5 == 0;
  Request request = greedy(call.prompt, call.length);
  if (call.scores) request.prompt_logprobs = 1;
  call.generation = rig.add(std::move(request), std::to_string(random.next() % 3));
  return call;
}

void check_answer(const RandomCall& call) {
  const Generation::Update update = call.generation->wait({});
  ASSERT_EQ(update.tokens, continuation(call.prompt, call.length));
  ASSERT_EQ(update.finish, FinishReason::kLength);
  ASSERT_EQ(update.prompt_logprobs.size(), call.scores ? call.prompt.size() - 1 : 0);
  for (size_t i = 0; i < update.prompt_logprobs.size(); ++i) {
    const Tokens before(call.prompt.begin(), call.prompt.begin() + i + 1);
    ASSERT_EQ(update.prompt_logprobs[i].chosen.token, call.prompt[i + 1]);
    ASSERT_EQ(update.prompt_logprobs[i].top.at(0).token, continuation(before, 1)[0]);
  }
}

TEST(Scheduling, RandomLoadsOnASmallCacheGetTheAnswersThatTheyWouldAlone) {
  Scheduler::State totals;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    Rig rig(
        {.reuses_prefixes = seed % 4 > 0, .prompt_tokens_beside_decoding = 1 + random.next() % 60},
        {101, 200, 1 + random.next() % 8, 8 + random.next() % 90, 200 + random.next() % 400, 32,
         seed >= 100, seed % 5});
    std::vector<RandomCall> calls;
    while (calls.size() < 40) {
      calls.push_back(add_random_call(rig, random));
      for (size_t steps = random.next() % 25; steps > 0; --steps) rig.advance();
      if (random.next() % 6 > 0) continue;
      RandomCall& unlucky = calls[random.next() % calls.size()];
      unlucky.generation->cancel();
      unlucky.cancelled = true;
    }
    rig.finish();
    for (const RandomCall& call : calls) {
      if (!call.cancelled) check_answer(call);
    }
    ASSERT_FALSE(HasFailure()) << "seed " << seed;
    totals.preemptions += rig.scheduler.state().preemptions;
    totals.cached_tokens += rig.scheduler.state().cached_tokens;
  }
  EXPECT_GT(totals.preemptions, 100);
  EXPECT_GT(totals.cached_tokens, 10000);
}

}  // namespace
}  // namespace hearth
