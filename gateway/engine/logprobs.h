#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace hearth {

inline constexpr size_t kMaxLogprobs = 20;

struct Logprob {
  int32_t token = 0;
  float logprob = 0;
};

struct TokenLogprobs {
  Logprob chosen;
  std::vector<Logprob> top;  // The likeliest first; ties go to the lowest id.
};

// Throws for logits that are NaN or infinite, which must never become text. Returns the id of the
// highest, or the lowest of those.
int32_t check_logits(std::span<const float> logits);

TokenLogprobs find_logprobs(std::span<const float> logits, int32_t chosen, size_t top);

}  // namespace hearth
