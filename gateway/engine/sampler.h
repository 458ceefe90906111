#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "common/base/random.h"

namespace hearth {

// Clients of other local servers ask for a random seed with -1.
inline constexpr uint64_t kRandomSeed = UINT64_MAX;

// How a token is drawn. inference.proto gives each field's meaning, order and range.
struct SamplingOptions {
  float temperature = 0.7F;  // 0 is greedy.
  size_t top_k = 40;         // 0 keeps all.
  float top_p = 0.95F;
  uint64_t seed = kRandomSeed;
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::map<int32_t, float> logit_bias;
  size_t repetition_window = SIZE_MAX;  // The latest tokens, to which that penalty applies.

  // A value out of range is bad input.
  void check() const;
};

// Picks one sequence's tokens. Not thread-safe.
class Sampler {
 public:
  // Options out of range are bad input. The ids in `prompt` and in the bias must have logits.
  explicit Sampler(SamplingOptions options, std::span<const int32_t> prompt = {});

  // Logits that are NaN or infinite are an error, never text. Ties go to the lowest id. The result
  // counts as part of the answer from then on. `allowed` is empty, or a Constraint's bitmask.
  int32_t sample(std::span<const float> logits, std::span<const uint32_t> allowed = {});

 private:
  struct ScoredToken {
    float score;  // A logit, and later a weight.
    int32_t id;
  };

  struct Occurrences {
    size_t in_answer = 0;
    size_t last_position = 0;
  };

  std::span<const float> adjust(std::span<const float> logits);
  int32_t mask(std::span<const float> logits, std::span<const uint32_t> allowed);
  int32_t draw(std::span<const float> logits, int32_t best);

  SamplingOptions options_;
  Random random_;
  size_t length_;                        // Of the prompt and the answer so far.
  std::map<int32_t, Occurrences> seen_;  // Kept only under a penalty.
  std::vector<float> adjusted_;
  std::vector<ScoredToken> candidates_;
};

}  // namespace hearth
