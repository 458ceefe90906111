#include <numeric>

#include "gateway/draft/speculator.h"
#include "gateway/engine/scheduler.h"
#include "tests/unit/gateway/fake_runner.h"

namespace hearth {
namespace {

constexpr size_t kDraftPrompt = 70;
constexpr EngineLimits kDraftLimits{.vocabulary = 101,
                                    .context = 400,
                                    .sequences = 3,
                                    .step_tokens = 48,
                                    .kv_tokens = 448,
                                    .has_state = true,
                                    .checkpoints = 4,
                                    .draft_tokens = 7};

Tokens draft_prompt(uint64_t seed) {
  Random random(seed);
  Tokens prompt(kDraftPrompt);
  for (int32_t& token : prompt) token = static_cast<int32_t>(random.next() % 97);
  return prompt;
}

// Drives a scheduler as the engine does, on a clock of its own. A second model is the same fake,
// but that some of its guesses are spoiled.
struct DraftRig {
  DraftRig(Speculator::Options options, std::unique_ptr<DraftSource> source, bool is_second = true,
           const EngineLimits& sizes = kDraftLimits)
      : limits(sizes),
        has_second(is_second),
        speculator(sizes, options, std::move(source), [this] { return now; }) {}

  StepResult run_draft(const Step& draft) {
    const std::span<const float> rows = (has_second ? second : model).run(draft).logits;
    logits.assign(rows.begin(), rows.end());
    for (auto row = logits.begin(); row < logits.end(); row += limits.vocabulary) {
      if (random.uniform() >= right_share) std::rotate(row, row + 1, row + limits.vocabulary);
    }
    for (float& logit : logits) logit *= 5;
    now += draft.slices[0].outputs > 0 ? round_cost : 0;
    return {logits};
  }

  std::vector<Generation::Update> answer(std::vector<Request> requests) {
    std::list<Sequence> arrivals;
    std::vector<std::shared_ptr<Generation>> generations;
    generations.reserve(requests.size());
    for (Request& request : requests)
      generations.push_back(arrivals.emplace_back(std::move(request), limits).generation);
    scheduler.add(arrivals);
    const auto run = [this](const Step& draft) { return run_draft(draft); };
    Step step;
    for (scheduler.plan(step); !step.slices.empty(); scheduler.plan(step)) {
      const bool decodes = step.kind == StepKind::kDecode;
      if (decodes) speculator.propose(step, scheduler.drafts(), scheduler.spare_rows(), run);
      scheduler.add_drafts(step);
      scheduler.decode(model.run(step).logits);
      const double seconds = decodes ? 1 + token_cost * static_cast<double>(step.tokens() - 1) : 0;
      now += seconds;
      speculator.follow(step, scheduler.drafts(), {}, seconds, run);
      const Scheduler::Progress progress = scheduler.complete();
      drafted += progress.drafted_tokens;
      accepted += progress.accepted_tokens;
    }
    EXPECT_EQ(scheduler.state().used_kv_pages, 0);
    std::vector<Generation::Update> updates;
    updates.reserve(generations.size());
    for (const auto& generation : generations) updates.push_back(generation->wait({}));
    return updates;
  }

  // Against decoding with no drafts.
  double speed_up() {
    constexpr size_t kTokens = 300;
    const double start = now;
    EXPECT_EQ(answer({greedy(draft_prompt(1), kTokens)})[0].tokens,
              continuation(draft_prompt(1), kTokens));
    return (kTokens - 1) / (now - start);
  }

  EngineLimits limits;
  bool has_second;
  double now = 0;
  double right_share = 1, token_cost = 0.1, round_cost = 0.05;
  size_t drafted = 0, accepted = 0;
  Random random{7};
  FakeRunner model{limits};
  FakeRunner second{limits, kDraftPrompt};
  Scheduler scheduler{limits, {.reuses_prefixes = true}};
  Speculator speculator;
  std::vector<float> logits;
};

std::unique_ptr<DraftSource> second_model() {
  return make_model_source({kDraftLimits.vocabulary, 20}, kDraftLimits.sequences);
}

// Some share a prompt, some are sampled, one meets an end token, and together they outgrow the
// cache.
std::vector<Request> mixed_requests() {
  std::vector<Request> requests;
  for (uint64_t i = 0; i < 7; ++i) {
    Request& request = requests.emplace_back(greedy(draft_prompt(i % 3), 1 + 41 * i));
    request.logprobs = 2;
    if (i % 2 == 0) request.sampling = {.temperature = 0.2F, .seed = i, .frequency_penalty = 0.02F};
    if (i == 3) request.is_end = [](int32_t token) { return token < 3; };
  }
  return requests;
}

TEST(Drafts, ChangeNoAnswerHoweverOftenTheyAreRight) {
  DraftRig plain({.ngrams = false}, nullptr);
  const std::vector<Generation::Update> expected = plain.answer(mixed_requests());
  for (const bool is_second : {true, false}) {
    for (const double right_share : {0.0, 0.6, 1.0}) {
      for (const size_t least : {0, 5}) {
        DraftRig rig({.ngrams = least == 0, .min_tokens = least},
                     is_second ? second_model() : make_hot_source(), is_second);
        rig.right_share = right_share;
        const std::vector<Generation::Update> actual = rig.answer(mixed_requests());
        for (size_t i = 0; i < expected.size(); ++i) {
          EXPECT_EQ(actual[i].tokens, expected[i].tokens);
          EXPECT_EQ(actual[i].finish, expected[i].finish);
          EXPECT_EQ(actual[i].logprobs.size(), expected[i].tokens.size());
        }
        EXPECT_GT(rig.drafted, 0);
        EXPECT_GT(rig.scheduler.state().preemptions, 0);
        EXPECT_GT(rig.scheduler.state().cached_tokens, 0);
      }
    }
  }
}

TEST(Drafts, OfTheSameModelAreAllAcceptedAfterAReusedPrefixToo) {
  DraftRig rig({.ngrams = false, .min_tokens = 7}, second_model());
  for (int i = 0; i < 2; ++i) rig.answer({greedy(draft_prompt(1), 81)});
  EXPECT_EQ(std::pair(rig.drafted, rig.accepted), std::pair(size_t{140}, size_t{140}));
  EXPECT_EQ(rig.scheduler.state().cached_tokens, 32);
}

TEST(Drafts, ComeNearTheBestFixedLengthAndCostLittleWhereNonePays) {
  for (const double right_share : {0.0, 0.3, 0.6, 0.85, 1.0}) {
    for (const auto& [token_cost, round_cost] :
         {std::pair(0.1, 0.05), {0.3, 0.15}, {1.0, 0.05}, {0.1, 1.0}}) {
      double best = 1;
      double expected = 1;
      for (int tokens = 1; tokens <= 7; ++tokens) {
        expected += std::pow(right_share, tokens);
        best = std::max(best, expected / (1 + tokens * (token_cost + round_cost)));
      }
      DraftRig rig({.ngrams = false}, second_model());
      rig.right_share = right_share;
      rig.token_cost = token_cost;
      rig.round_cost = round_cost;
      const double speed = (rig.speed_up() + rig.speed_up() + rig.speed_up()) / 3;
      EXPECT_GT(speed, best == 1 ? 0.97 : 0.9 * best)
          << right_share << " " << token_cost << " " << round_cost;
    }
  }
}

TEST(Drafts, ResumeWhenTheDrafterGetsBetter) {
  DraftRig rig({.ngrams = false}, second_model());
  rig.right_share = 0;
  rig.speed_up();
  rig.right_share = 1;
  EXPECT_GT(rig.speed_up(), 2);
}

TEST(Drafts, HaveNoRoomInAFullBatch) {
  EngineLimits limits = kDraftLimits;
  limits.logit_rows = limits.sequences = 1;
  DraftRig rig({.min_tokens = 3}, second_model(), true, limits);
  EXPECT_EQ(rig.speed_up(), 1);
  EXPECT_EQ(rig.drafted, 0);
}

TEST(StepCosts, AChangeOfPaceLeavesTheRatiosAlone) {
  StepCosts costs(8);
  costs.record_step(1, 9);  // A slow start.
  for (const size_t tokens : {1, 4, 4, 1, 4, 1}) costs.record_step(tokens, tokens == 1 ? 1 : 1.5);
  for (int i = 0; i < 20; ++i) costs.record_step(1, 3);
  EXPECT_NEAR(costs.step(4, 1) / costs.step(1, 1), 1.5, 0.01);
  EXPECT_NEAR(costs.step(7, 1) / costs.step(1, 1), 2, 0.02);
}

TEST(Ngrams, FindTheLongestMatchAndFollowACopyPastAChangedToken) {
  NgramIndex index;
  index.reset(200);
  Tokens text(60);
  std::iota(text.begin(), text.end(), 0);
  const auto after = [&](const Tokens& more) {
    text.insert(text.end(), more.begin(), more.end());
    const auto [length, next] = index.find(text);
    return std::pair<int, int>(length, length > 0 ? text[next] : -1);
  };
  EXPECT_EQ(after({}), std::pair(0, -1));
  EXPECT_EQ(after({13, 70, 10, 11, 12, 13}), std::pair(4, 14));
  EXPECT_EQ(after({14, 71}), std::pair(0, -1));
  EXPECT_EQ(after({16}), std::pair(1, 17));
  EXPECT_EQ(after(Tokens(text.begin() + 17, text.begin() + 55)), std::pair(32, 55));
}

TEST(Ngrams, CollisionsGiveNoFalseMatch) {
  NgramIndex index;
  index.reset(1);
  Random random(3);
  for (Tokens text; text.size() < 500;) {
    text.push_back(static_cast<int32_t>(random.next() % 4));
    const auto [length, next] = index.find(text);
    if (length == 0) continue;
    ASSERT_LT(next, text.size());
    EXPECT_TRUE(std::equal(text.end() - length, text.end(), text.begin() + next - length));
  }
}

}  // namespace
}  // namespace hearth
