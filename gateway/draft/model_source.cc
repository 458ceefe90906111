#include <utility>

#include "gateway/draft/draft_source.h"
#include "gateway/engine/limits.h"

namespace hearth {
namespace {

// It reads each prompt in step with the model, so a page or a checkpoint that others may reuse
// holds its part too. An answer's tokens wait until it next drafts, and cost nothing if it does
// not.
class SecondModelSource final : public DraftSource {
 public:
  SecondModelSource(const SecondModel& model, size_t slots) : model_(model), states_(slots) {}

  std::span<const float> run_round(Step& step, std::span<const Draft> drafts,
                                   std::span<const size_t> wanted, Drafter::Run run) override {
    const size_t each = std::min(model_.step_tokens, kMaxSequences) / wanted.size();
    for (const size_t i : wanted) {
      const std::span<const int32_t> text = drafts[i].text;
      if (text.size() - state_of(step.slices[i]).computed > each)
        catch_up(step.slices[i], text.first(text.size() - 1), run);
    }
    begin_step();
    for (const size_t i : wanted) {
      const Draft& draft = drafts[i];
      (draft.tokens.empty() ? add_text(step.slices[i], draft.text)
                            : add_guess(step.slices[i], draft))
          .outputs = 1;
    }
    const StepResult result = run_step(run);
    size_t end = 0;
    for (const Slice& slice : step_.slices) {
      end += slice.tokens.size();
      const auto last = result.hidden.subspan((end - 1) * model_.hidden_width, model_.hidden_width);
      state_of(slice).guessed_hidden.assign(last.begin(), last.end());
    }
    return result.logits;
  }

  void follow(const Step& step, std::span<const Draft> drafts, std::span<const float> hidden,
              Drafter::Run run) override {
    const size_t width = model_.hidden_width;
    for (size_t i = 0; i < drafts.size(); ++i) {
      const Slice& slice = step.slices[i];
      State& state = state_of(slice);
      // The hidden state before a prefix's end is not kept, and zeros spoil one position at most.
      if (drafts[i].starts)
        state = {.computed = slice.first_position,
                 .restore = slice.restore,
                 .hidden = std::vector<float>(width)};
      // An MTP head computes accepted tokens again, from the model's own hidden states.
      const size_t fed = std::exchange(state.fed, 0);
      if (width == 0 && fed > 0)
        state.computed += state.replayed = std::min(fed, drafts[i].accepted);
      const size_t kept = slice.tokens.size() - slice.tentative + drafts[i].accepted;
      state.hidden.insert(state.hidden.end(), hidden.begin(), hidden.begin() + kept * width);
      hidden = hidden.subspan(slice.tokens.size() * width);
    }
    // Only now, since a step overwrites `hidden`.
    constexpr size_t kMaxWaitingStates = 32;
    for (size_t i = 0; i < drafts.size(); ++i) {
      const Slice& slice = step.slices[i];
      const size_t end = slice.first_position + slice.tokens.size() - slice.tentative;
      if (slice.first_position < drafts[i].prompt_length ||
          state_of(slice).hidden.size() > kMaxWaitingStates * width)
        catch_up(slice, drafts[i].text.first(end), run);
    }
  }

 private:
  struct State {
    size_t computed = 0;  // Of the sequence's tokens.
    size_t replayed = 0;  // The last of those, which were tentative.
    size_t fed = 0;       // Tokens of the present draft that have been through a round.
    std::optional<uint32_t> restore;
    std::vector<float> hidden;          // The model's, for the tokens from `computed` on.
    std::vector<float> guessed_hidden;  // Its own, from the last round.
  };

  State& state_of(const Slice& slice) { return states_[slice.slot]; }

  void begin_step() {
    step_.slices.clear();
    tokens_.clear();
    tokens_.reserve(model_.step_tokens);  // The slices point into it.
    hidden_.clear();
  }

  StepResult run_step(Drafter::Run run) {
    step_.hidden = hidden_;
    return run(step_);
  }

  Slice& add_slice(const Slice& like, size_t position, std::span<const int32_t> tokens) {
    // A larger model's table may have more padding.
    for (const int32_t token : tokens)
      tokens_.push_back(static_cast<size_t>(token) < model_.vocabulary ? token : 0);
    return step_.slices.emplace_back(Slice{.tokens = std::span(tokens_).last(tokens.size()),
                                           .first_position = position,
                                           .pages = like.pages,
                                           .slot = like.slot});
  }

  // With what it has not computed of `text`.
  Slice& add_text(const Slice& like, std::span<const int32_t> text) {
    State& state = state_of(like);
    const size_t first = std::exchange(state.computed, text.size());
    Slice& slice = add_slice(like, first, text.subspan(first));
    slice.replayed = std::exchange(state.replayed, 0);
    slice.restore = std::exchange(state.restore, std::nullopt);
    const auto used = state.hidden.begin() + slice.tokens.size() * model_.hidden_width;
    hidden_.insert(hidden_.end(), state.hidden.begin(), used);
    state.hidden.erase(state.hidden.begin(), used);
    return slice;
  }

  // With the draft's last token.
  Slice& add_guess(const Slice& like, const Draft& draft) {
    State& state = state_of(like);
    Slice& slice = add_slice(like, state.computed + state.fed, std::span(draft.tokens).last(1));
    slice.replayed = state.fed;
    slice.tentative = ++state.fed;
    hidden_.insert(hidden_.end(), state.guessed_hidden.begin(), state.guessed_hidden.end());
    return slice;
  }

  void catch_up(const Slice& like, std::span<const int32_t> text, Drafter::Run run) {
    State& state = state_of(like);
    while (state.computed < text.size()) {
      begin_step();
      Slice& slice =
          add_text(like, text.first(std::min(text.size(), state.computed + model_.step_tokens)));
      if (state.computed == text.size()) slice.save = like.save;
      run_step(run);
    }
    state.hidden.shrink_to_fit();  // A prompt's step leaves many megabytes.
  }

  SecondModel model_;
  std::vector<State> states_;  // By slot.
  Step step_{.kind = StepKind::kDraft};
  std::vector<int32_t> tokens_;
  std::vector<float> hidden_;
};

}  // namespace

std::unique_ptr<DraftSource> make_model_source(const SecondModel& model, size_t slots) {
  return std::make_unique<SecondModelSource>(model, slots);
}

}  // namespace hearth
