#include "gateway/draft/speculator.h"

#include <algorithm>
#include <cmath>

#include "common/base/arithmetic.h"

namespace hearth {
namespace {

// Kinds of guesses: the least evidence of each, and its chance before any has been seen.
struct GuessClass {
  double least, prior;
};
using GuessClasses = std::array<GuessClass, 7>;

constexpr GuessClasses kByMatch = {
    {{1, 0.15}, {2, 0.3}, {3, 0.45}, {5, 0.6}, {8, 0.75}, {14, 0.88}, {24, 0.95}}};
constexpr GuessClasses kByConfidence = {
    {{0, 0.25}, {0.25, 0.45}, {0.4, 0.6}, {0.6, 0.75}, {0.8, 0.88}, {0.93, 0.95}, {0.985, 0.98}}};
constexpr double kSourcePrior = 0.8;

// In steps without drafts. A source that never pays loses only the allowance of each step.
constexpr double kFirstCredit = 3, kMaxCredit = 12, kAllowance = 0.015;
// One step that was held up must not stop drafts for long.
constexpr double kMaxLoss = 1.5;

size_t class_of(const GuessClasses& classes, double evidence) {
  return std::ranges::upper_bound(classes.begin() + 1, classes.end(), evidence, {},
                                  &GuessClass::least) -
         classes.begin() - 1;
}

void append_chance(std::vector<double>& chances, double chance) {
  chances.push_back(chances.empty() ? chance : chances.back() * chance);
}

}  // namespace

Speculator::Record Speculator::Record::weakened() const {
  Record weaker{.of_source = of_source.weakened()};
  std::ranges::transform(by_match, weaker.by_match.begin(), &Acceptance::weakened);
  std::ranges::transform(by_confidence, weaker.by_confidence.begin(), &Acceptance::weakened);
  return weaker;
}

Speculator::Speculator(const EngineLimits& limits, Options options,
                       std::unique_ptr<DraftSource> source, std::function<double()> clock)
    : limits_(limits),
      options_(options),
      source_(std::move(source)),
      clock_(std::move(clock)),
      costs_(limits.logit_rows),
      states_(limits.sequences),
      credit_(kFirstCredit) {}

void Speculator::propose(Step& step, std::span<Draft> drafts, size_t spare_rows, Run run) {
  chances_.resize(drafts.size());
  std::ranges::for_each(chances_, &Chances::clear);
  spare_rows_ = spare_rows;
  rounds_ = 0;
  round_seconds_ = 0;
  for (size_t i = 0; i < drafts.size(); ++i)
    score_guesses(states_[step.slices[i].slot], drafts[i].text);
  // Drafts must beat a step without them, so that is timed first.
  if (!costs_.knows(drafts.size()) && options_.min_tokens == 0) return;
  for (size_t i = 0; options_.ngrams && i < drafts.size(); ++i)
    look_up(states_[step.slices[i].slot], drafts[i], chances_[i]);
  if (source_ != nullptr && (credit_ > 0 || options_.min_tokens > 0)) run_rounds(step, drafts, run);
  const Choice choice = choose(chances_, rounds_);
  for (size_t i = 0; i < drafts.size(); ++i) drafts[i].tokens.resize(choice.lengths[i]);
}

// The text judges them up to the first wrong one, and one beyond those that a step checked.
void Speculator::score_guesses(SlotState& state, std::span<const int32_t> text) {
  for (Record* record : {&state.record, &record_}) {
    if (state.guesses.empty()) record->of_source.fade();
    for (size_t k = 0; k < state.guesses.size() && state.guessed_at + k < text.size(); ++k) {
      const bool right = state.guesses[k].token == text[state.guessed_at + k];
      record->by_confidence[state.guesses[k].confidence].record(right);
      record->of_source.record(right);
      if (!right) break;
    }
  }
  state.guesses.clear();
  state.guessed_at = text.size();
}

void Speculator::look_up(SlotState& state, Draft& draft, Chances& chances) {
  const std::span<const int32_t> text = draft.text;
  // What it would have guessed can be scored whether or not that was drafted.
  for (; state.scored < text.size(); ++state.scored) {
    const auto [length, next] = state.index.find(text.first(state.scored));
    if (length == 0) continue;
    for (Record* record : {&state.record, &record_})
      record->by_match[class_of(kByMatch, length)].record(text[next] == text[state.scored]);
  }
  const auto [length, next] = state.index.find(text);
  for (size_t i = 0; length > 0 && i < draft.room; ++i) {
    // A match that runs into the text's end repeats.
    draft.tokens.push_back(text[next + i % (text.size() - next)]);
    const size_t kind = class_of(kByMatch, length + i);
    append_chance(chances, state.record.by_match[kind].chance(kByMatch[kind].prior));
  }
}

// It compares the two as if every sequence had the same chances as this one.
bool Speculator::prefers_source(const SlotState& state, const Draft& draft,
                                const Chances& looked_up) const {
  if (looked_up.empty()) return draft.room > 0;
  const double to_beat = choose(std::vector(chances_.size(), looked_up), 0).rate;
  for (Chances guessed;
       guessed.size() < std::min(draft.room, ceil_div(spare_rows_, chances_.size()));) {
    append_chance(guessed, state.record.of_source.chance(kSourcePrior));
    if (choose(std::vector(chances_.size(), guessed), guessed.size()).rate > to_beat) return true;
  }
  return false;
}

// One more may not pay where several do, since a step's cost rises unevenly with its tokens.
bool Speculator::is_worth_a_round(const Step& step, std::span<const Draft> drafts,
                                  std::span<const size_t> wanted) const {
  if (wanted.empty() || rounds_ < options_.min_tokens) return !wanted.empty();
  if (!costs_.knows(drafts.size())) return false;
  const double to_beat = choose(chances_, rounds_).rate;
  std::vector<Chances> hoped = chances_;
  for (const size_t i : wanted) hoped[i].resize(rounds_);
  for (size_t rounds = rounds_ + 1; rounds <= limits_.draft_tokens; ++rounds) {
    for (const size_t i : wanted) {
      if (rounds > drafts[i].room) continue;
      append_chance(hoped[i], states_[step.slices[i].slot].record.of_source.chance(kSourcePrior));
    }
    if (choose(hoped, rounds).rate > to_beat) return true;
  }
  return false;
}

void Speculator::run_rounds(Step& step, std::span<Draft> drafts, Run run) {
  std::vector<size_t> wanted;
  for (size_t i = 0; i < drafts.size(); ++i) {
    if (prefers_source(states_[step.slices[i].slot], drafts[i], chances_[i])) wanted.push_back(i);
  }
  while (is_worth_a_round(step, drafts, wanted)) {
    for (const size_t i : wanted) {
      drafts[i].tokens.resize(rounds_);
      chances_[i].resize(rounds_);
    }
    const double start = clock_();
    const std::span<const float> logits = source_->run_round(step, drafts, wanted, run);
    const size_t width = logits.size() / wanted.size();
    for (size_t row = 0; row < wanted.size(); ++row) {
      const size_t i = wanted[row];
      add_guess(logits.subspan(row * width, std::min(width, limits_.vocabulary)),
                states_[step.slices[i].slot], drafts[i], chances_[i]);
    }
    const double seconds = clock_() - start;
    if (costs_.knows(drafts.size())) costs_.record_round(seconds);
    round_seconds_ += seconds;
    ++rounds_;
    std::erase_if(wanted, [&](size_t i) { return drafts[i].room == rounds_; });
  }
}

// Logits that are not numbers give some token, with the least confidence.
void Speculator::add_guess(std::span<const float> logits, SlotState& state, Draft& draft,
                           Chances& chances) const {
  constexpr float kNegligible = 10;
  size_t best = 0;
  float highest = -INFINITY;
  for (size_t id = 0; id < logits.size(); ++id) {
    if (logits[id] > highest) highest = logits[best = id];
  }
  double total = 0;
  for (const float logit : logits) {
    if (logit > highest - kNegligible) total += std::exp(logit - highest);
  }
  const size_t kind = total >= 1 ? class_of(kByConfidence, 1 / total) : 0;
  draft.tokens.push_back(static_cast<int32_t>(best));
  state.guesses.push_back({draft.tokens.back(), kind});
  append_chance(chances, state.record.by_confidence[kind].chance(kByConfidence[kind].prior));
}

Speculator::Choice Speculator::choose(std::span<const Chances> chances, size_t rounds) const {
  struct Candidate {
    bool forced;
    double chance;
    size_t draft;
  };
  std::vector<Candidate> candidates;
  for (size_t i = 0; i < chances.size(); ++i) {
    for (size_t k = 0; k < chances[i].size(); ++k)
      candidates.push_back({k < options_.min_tokens, chances[i][k], i});
  }
  std::ranges::sort(candidates, std::greater(),
                    [](const Candidate& each) { return std::pair(each.forced, each.chance); });
  candidates.resize(std::min(candidates.size(), spare_rows_));

  const size_t base = chances.size();
  // A short draft finds out what tokens cost, so that little is lost if they are dear.
  if (options_.min_tokens == 0 && !costs_.knows_more_than(base))
    candidates.resize(std::min(candidates.size(), base));
  const bool timed = costs_.knows(base);
  const double drafting = static_cast<double>(rounds) * costs_.round();
  Choice choice{std::vector<size_t>(base)};
  size_t best = 0;
  auto expected = static_cast<double>(base);
  for (size_t count = 0; count <= candidates.size(); ++count) {
    if (count > 0) expected += candidates[count - 1].chance;
    const double rate = timed ? expected / (drafting + costs_.step(base + count, base)) : 0;
    if (rate <= choice.rate && !(count > 0 && candidates[count - 1].forced)) continue;
    choice.rate = rate;
    best = count;
  }
  for (size_t i = 0; i < best; ++i) ++choice.lengths[candidates[i].draft];
  return choice;
}

void Speculator::settle(std::span<const Draft> drafts, double seconds) {
  double gain = 0;
  if (rounds_ > 0 && costs_.knows(drafts.size())) {
    for (const Draft& draft : drafts) gain += static_cast<double>(draft.accepted + 1);
    gain = gain / static_cast<double>(drafts.size()) -
           (round_seconds_ + seconds) / costs_.seconds(drafts.size());
  }
  credit_ = std::clamp(credit_ + std::max(gain, -kMaxLoss) + kAllowance, -kMaxLoss, kMaxCredit);
}

void Speculator::follow(const Step& step, std::span<const Draft> drafts,
                        std::span<const float> hidden, std::optional<double> seconds, Run run) {
  if (step.kind == StepKind::kDecode && seconds) {
    settle(drafts, *seconds);
    costs_.record_step(step.tokens(), *seconds);
  }
  for (size_t i = 0; i < drafts.size(); ++i) {
    const Draft& draft = drafts[i];
    SlotState& state = states_[step.slices[i].slot];
    if (!draft.starts) continue;
    if (options_.ngrams) state.index.reset(limits_.context);
    state.scored = draft.text.size();
    state.record = record_.weakened();
    state.guesses.clear();
  }
  if (source_ != nullptr) source_->follow(step, drafts, hidden, run);
}

}  // namespace hearth
