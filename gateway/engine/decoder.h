#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "gateway/engine/generation.h"
#include "gateway/engine/limits.h"

namespace hearth {

// Turns one request's logits into its tokens and logprobs, and decides where its answer ends. It
// shares nothing with other requests, so it runs outside the engine's mutex. Not thread-safe.
class Decoder {
 public:
  // A request that cannot be served is bad input.
  Decoder(const Request& request, const EngineLimits& limits);

  // The first position whose logits it still needs.
  size_t next_position() const { return next_position_; }
  // The most tokens of the prompt and the answer together.
  size_t length_limit() const { return length_limit_; }
  // The request asks for no token and no logprobs.
  bool needs_nothing() const { return length_limit_ == prompt_length_ && !prompt_logprobs_; }

  // `logits` are rows for the positions from next_position() on: up to the sequence's last at most,
  // and then one for each token of `draft`. It stops at the first token that differs from the
  // draft, so it samples just what it would without one. Returns how many tokens of the draft it
  // went past. It throws if a row that it needs is not numbers or its constraint fails, and
  // `update` then has what came before.
  size_t decode(std::span<const float> logits, std::span<const int32_t> prompt,
                std::span<const int32_t> draft, Generation::Update& update);

 private:
  void extend(std::span<const float> row, Generation::Update& update);

  size_t vocabulary_;
  size_t prompt_length_;
  size_t length_limit_;
  size_t next_position_;
  Sampler sampler_;
  std::function<bool(int32_t)> is_end_;
  std::optional<size_t> logprobs_, prompt_logprobs_;
  std::shared_ptr<Constraint> constraint_;
  std::vector<uint32_t> allowed_;
};

}  // namespace hearth
