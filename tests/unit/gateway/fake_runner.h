#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "common/kernels/layout.h"
#include "gateway/engine/generation.h"
#include "gateway/engine/limits.h"
#include "gateway/engine/step.h"

namespace hearth {

using Tokens = std::vector<int32_t>;

inline constexpr EngineLimits kLimits{
    .vocabulary = 101, .context = 100, .sequences = 3, .step_tokens = 16};
// Tokens that make trouble when a sequence starts with them.
inline constexpr int32_t kKillsWorker = 99;
inline constexpr int32_t kGivesNan = 98;

// What a position leaves in the cache differs by how it was computed, as sparse decoding's does.
inline int32_t next_state(int32_t state, int32_t token, bool sparse) {
  return (state * 7 + token + (sparse ? 1000 : 0)) % 9973;
}

inline Tokens continuation(const Tokens& prompt, size_t count) {
  int32_t state = 1;
  for (const int32_t token : prompt) state = next_state(state, token, false);
  Tokens answer;
  while (answer.size() < count) state = next_state(state, answer.emplace_back(state % 97), true);
  return answer;
}

inline Request greedy(Tokens prompt, std::optional<size_t> max_tokens) {
  return {std::move(prompt), max_tokens, {.temperature = 0}};
}

// A model whose next token depends on all that it finds in the sequence's pages. With has_state,
// its slot must also hold what those amount to. It can also be a second model that drafts.
class FakeRunner final : public StepRunner {
 public:
  // As a second model, it takes the tokens from `sparse_from` on to be an answer's.
  explicit FakeRunner(const EngineLimits& limits = kLimits, size_t sparse_from = SIZE_MAX)
      : limits_(limits),
        sparse_from_(sparse_from),
        held_(limits.sequences),
        cache_(limits.kv_pages() * kPageTokens),
        slots_(limits.sequences),
        checkpoints_(limits.checkpoints) {}

  StepResult run(const Step& step) override {
    logits_.clear();
    size_t tokens = 0;
    size_t pages = 0;
    for (const Slice& slice : step.slices) {
      for (size_t i = 0; i < slice.tokens.size(); ++i) {
        slot(slice, slice.first_position + i) = {
            slice.tokens[i], slice.sparse || slice.first_position + i >= sparse_from_};
      }
      EXPECT_FALSE(slice.tokens.empty());
      tokens += slice.tokens.size();
      pages += slice.pages.size();
    }
    for (const Slice& slice : step.slices) {
      if (slice.restore) slots_.at(slice.slot) = checkpoints_.at(*slice.restore);
    }
    for (const Slice& slice : step.slices) add_logits(slice);
    for (const Slice& slice : step.slices) {
      if (slice.save) checkpoints_.at(*slice.save) = slots_.at(slice.slot);
    }
    EXPECT_LE(tokens, limits_.step_tokens);
    EXPECT_LE(pages, limits_.kv_pages());
    EXPECT_LE(step.slices.size(), limits_.sequences);
    EXPECT_LE(logits_.size(), limits_.logit_rows * limits_.vocabulary);
    if (step.kind == StepKind::kDecode) {
      EXPECT_EQ(logits_.size(), step.tokens() * limits_.vocabulary);
    }
    return {logits_};
  }

  void check() override {}

 private:
  std::pair<int32_t, bool>& slot(const Slice& slice, size_t position) {
    return cache_.at(slice.pages[position / kPageTokens] * kPageTokens + position % kPageTokens);
  }

  void add_logits(const Slice& slice) {
    const int32_t first = slot(slice, 0).first;
    if (first == kKillsWorker) fail(ErrorCode::kUnavailable, "the worker died");
    const size_t end = slice.first_position + slice.tokens.size();
    int32_t state = 1;
    std::vector<int32_t>& held = held_.at(slice.slot);
    const int32_t resumed =
        slice.replayed > 0 ? held.at(slice.replayed - 1) : slots_.at(slice.slot);
    EXPECT_LE(slice.tentative, limits_.draft_tokens);
    held.clear();
    for (size_t i = 0; i < end; ++i) {
      if (limits_.has_state && i > 0 && i == slice.first_position) {
        EXPECT_EQ(resumed, state);
      }
      state = next_state(state, slot(slice, i).first, slot(slice, i).second);
      (i + slice.tentative < end ? slots_.at(slice.slot) : held.emplace_back()) = state;
      if (i + slice.outputs < end) continue;
      logits_.resize(logits_.size() + limits_.vocabulary);
      logits_[logits_.size() - limits_.vocabulary + state % 97] = first == kGivesNan ? NAN : 1;
    }
  }

  EngineLimits limits_;
  size_t sparse_from_;
  std::vector<std::vector<int32_t>> held_;  // The state after each of a slot's tentative tokens.
  std::vector<std::pair<int32_t, bool>> cache_;
  std::vector<int32_t> slots_, checkpoints_;
  std::vector<float> logits_;
};

}  // namespace hearth
