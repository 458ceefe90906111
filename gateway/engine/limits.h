#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace hearth {

// The most sequences that a user may run at once.
inline constexpr size_t kMaxSequences = 32;

struct EngineLimits {
  size_t vocabulary = 0;
  size_t context = 0;      // Tokens of one sequence, prompt and answer together.
  size_t sequences = 1;    // That run at once.
  size_t step_tokens = 0;  // At least `sequences`.
  // Of the KV cache, and at least a context. With 0, each sequence has a full one.
  size_t kv_tokens = 0;
  size_t logit_rows = 32;  // Tokens of one step that get logits. At least `sequences`.
  // Sequences have state outside their pages, so only a checkpoint of that can be resumed from.
  bool has_state = false;
  size_t checkpoints = 0;
  size_t draft_tokens = 0;  // The most of one sequence in one step.

  size_t kv_pages() const;
};
static_assert(EngineLimits().logit_rows >= kMaxSequences);

// Pages for so many positions.
size_t pages_for(size_t tokens);

// An id outside the vocabulary is bad input. `what` is for the error.
void check_token(const char* what, int32_t token, const EngineLimits& limits);

// `tokens` is the length of the prompt, in words such as "9000" or "over 9000".
[[noreturn]] void refuse_long_prompt(std::string_view tokens, const EngineLimits& limits);

// A prompt that is empty or too long, or has such an id, is bad input.
void check_prompt(std::span<const int32_t> prompt, const EngineLimits& limits);

}  // namespace hearth
