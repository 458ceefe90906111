#pragma once

#include <string_view>
#include <vector>

#include "gateway/chat/text_model.h"
#include "gateway/plan/plan.h"
#include "gateway/tools/replay.h"

// Calibration text, as passages that each start a sequence.
namespace hearth {

inline constexpr size_t kMinCalibrationTokens = 256;
inline constexpr size_t kLongestPassage = 256;

size_t count_tokens(std::span<const Passage> passages);

// The length of the sequences that passages run in. Each learned position adds a direction of its
// own to a layer's inputs, so such a model must be seen at all of them; for others, a passage will
// do.
size_t sequence_length(const Model& model, size_t context);

// End to end, in sequences of this length. What overhangs one is dropped.
std::vector<Passage> join_passages(std::span<const Passage> passages, size_t length);

// A text's tokens, with what the model puts before any text kept apart.
struct TokenizedText {
  // Ids beyond the model's vocabulary are bad input.
  TokenizedText(const Tokenizer& tokenizer, std::string_view text, size_t vocabulary);

  // `count` tokens from `first` on, or those that there are, as the start of a sequence.
  Passage passage(size_t first, size_t count) const;

  std::vector<int32_t> opening;
  std::vector<int32_t> tokens;
};

// Bad input if the text is too short or repeats itself. `name` is for the error.
void check_calibration(const TokenizedText& text, std::string_view name);

// About `tokens` of the text, from all over it and in a shuffled order.
std::vector<Passage> cut_passages(const TokenizedText& text, size_t tokens, size_t context);

// Has the model write the next batch of passages, on the way to `tokens` in all.
void write_passages(StepRunner& runner, const Plan& plan, const TextModel& text, size_t tokens,
                    std::vector<Passage>& passages, FunctionRef<void(size_t tokens)> advance);

}  // namespace hearth
