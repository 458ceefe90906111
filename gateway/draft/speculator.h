#pragma once

#include <array>
#include <functional>
#include <memory>

#include "common/base/clock.h"
#include "gateway/draft/acceptance.h"
#include "gateway/draft/draft_source.h"
#include "gateway/draft/ngram_index.h"
#include "gateway/draft/step_costs.h"
#include "gateway/engine/limits.h"

namespace hearth {

// Drafts from n-grams, from a model or from both, and decides how much. Each drafted token has a
// chance of being accepted, which is learned from how such guesses have fared: by the length of the
// match, or by the model's confidence. A step checks the likeliest tokens, as many as give the most
// expected tokens for its measured cost. That may be none.
class Speculator final : public Drafter {
 public:
  struct Options {
    bool ngrams = true;
    size_t min_tokens = 0;  // Of each draft that can have so many, even if they do not pay.
  };

  // `source` may be null. `clock` gives seconds, to time it by.
  Speculator(
      const EngineLimits& limits, Options options, std::unique_ptr<DraftSource> source,
      std::function<double()> clock = [watch = Stopwatch()] { return watch.seconds(); });

  void propose(Step& step, std::span<Draft> drafts, size_t spare_rows, Run run) override;
  void follow(const Step& step, std::span<const Draft> drafts, std::span<const float> hidden,
              std::optional<double> seconds, Run run) override;

 private:
  static constexpr size_t kClasses = 7;

  // What has been learned of guesses.
  struct Record {
    std::array<Acceptance, kClasses> by_match, by_confidence;
    Acceptance of_source;

    Record weakened() const;
  };

  struct Guess {
    int32_t token;
    size_t confidence;  // A class.
  };

  struct SlotState {
    NgramIndex index;
    size_t scored = 0;  // The n-grams' guesses for the tokens before this have been recorded.
    Record record;
    std::vector<Guess> guesses;  // The source's latest, for the tokens from `guessed_at` on.
    size_t guessed_at = 0;
  };

  // For each token of a draft, the chance that it and all before it are accepted.
  using Chances = std::vector<double>;

  struct Choice {
    std::vector<size_t> lengths;
    double rate = 0;  // Expected tokens for a cost of 1.
  };

  void score_guesses(SlotState& state, std::span<const int32_t> text);
  void settle(std::span<const Draft> drafts, double seconds);
  void look_up(SlotState& state, Draft& draft, Chances& chances);
  void run_rounds(Step& step, std::span<Draft> drafts, Run run);
  bool prefers_source(const SlotState& state, const Draft& draft, const Chances& looked_up) const;
  bool is_worth_a_round(const Step& step, std::span<const Draft> drafts,
                        std::span<const size_t> wanted) const;
  void add_guess(std::span<const float> logits, SlotState& state, Draft& draft,
                 Chances& chances) const;
  Choice choose(std::span<const Chances> chances, size_t rounds) const;

  EngineLimits limits_;
  Options options_;
  std::unique_ptr<DraftSource> source_;
  std::function<double()> clock_;
  StepCosts costs_;
  Record record_;  // Of all sequences.
  std::vector<SlotState> states_;
  // The steps' worth of time that the source may lose. It rests while there is none.
  double credit_;

  // These are of the step being drafted for.
  std::vector<Chances> chances_;
  size_t spare_rows_ = 0;
  size_t rounds_ = 0;
  double round_seconds_ = 0;
};

}  // namespace hearth
