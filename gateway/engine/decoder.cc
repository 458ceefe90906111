#include "gateway/engine/decoder.h"

#include <algorithm>

#include "common/base/arithmetic.h"
#include "common/base/bad_field.h"

namespace hearth {
namespace {

// Returns the length of its prompt.
size_t check_request(const Request& request, const EngineLimits& limits) {
  check_prompt(request.prompt, limits);
  for (const auto& bias : request.sampling.logit_bias) {
    blaming("logit_bias", [&] { check_token("the logit_bias token", bias.first, limits); });
  }
  const size_t top = std::max(request.logprobs, request.prompt_logprobs).value_or(0);
  if (top > kMaxLogprobs) {
    bad_input("logprobs for the {} likeliest tokens are more than the limit of {}", top,
              kMaxLogprobs);
  }
  return request.prompt.size();
}

}  // namespace

Decoder::Decoder(const Request& request, const EngineLimits& limits)
    : vocabulary_(limits.vocabulary),
      prompt_length_(check_request(request, limits)),
      length_limit_(prompt_length_ + std::min(request.max_tokens.value_or(SIZE_MAX),
                                              limits.context - prompt_length_)),
      next_position_(request.prompt_logprobs ? 0 : prompt_length_ - 1),
      sampler_(request.sampling, request.prompt),
      is_end_(request.is_end),
      logprobs_(request.logprobs),
      prompt_logprobs_(request.prompt_logprobs),
      constraint_(request.constraint),
      allowed_(constraint_ ? ceil_div(vocabulary_, 32) : 0) {}

size_t Decoder::decode(std::span<const float> logits, std::span<const int32_t> prompt,
                       std::span<const int32_t> draft, Generation::Update& update) {
  size_t accepted = 0;
  for (size_t at = 0; at < logits.size(); at += vocabulary_) {
    const std::span<const float> row = logits.subspan(at, vocabulary_);
    if (++next_position_ < prompt_length_) {
      update.prompt_logprobs.push_back(
          find_logprobs(row, prompt[next_position_], prompt_logprobs_.value()));
      continue;
    }
    extend(row, update);
    if (update.finish || accepted == draft.size() || update.tokens.back() != draft[accepted]) break;
    ++accepted;
  }
  return accepted;
}

// The sequence has `next_position_` tokens, and `row` predicts one more.
void Decoder::extend(std::span<const float> row, Generation::Update& update) {
  if (next_position_ < length_limit_) {
    if (constraint_ && !constraint_->allowed(allowed_)) {
      update.finish = FinishReason::kStop;
      return;
    }
    const int32_t token = sampler_.sample(row, allowed_);
    if (is_end_ && is_end_(token)) {
      update.finish = FinishReason::kStop;
      return;
    }
    if (constraint_) constraint_->accept(token);
    if (logprobs_) update.logprobs.push_back(find_logprobs(row, token, *logprobs_));
    update.tokens.push_back(token);
  }
  if (next_position_ + 1 >= length_limit_) update.finish = FinishReason::kLength;
}

}  // namespace hearth
