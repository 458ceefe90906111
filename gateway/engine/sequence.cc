#include "gateway/engine/sequence.h"

#include "common/kernels/layout.h"
#include "gateway/engine/bad_field.h"

namespace hearth {

Sequence::Sequence(Request request, const EngineLimits& limits)
    : generation(std::make_shared<Generation>(std::move(request.hooks))),
      tokens(std::move(request.prompt)),
      prompt_length(tokens.size()),
      length_limit(limits.context),
      next_output(request.prompt_logprobs ? 0 : prompt_length - 1),
      lease{request.prefix_scope},
      client(std::move(request.client)),
      tenant(request.tenant),
      sampler_(request.sampling, std::span(tokens).first(std::min(prompt_length, limits.context))),
      is_end_(std::move(request.is_end)),
      logprobs_(request.logprobs),
      prompt_logprobs_(request.prompt_logprobs) {
  check_prompt(tokens, limits);
  for (const auto& [token, bias] : request.sampling.logit_bias) {
    blaming("logit_bias", [&, id = token] { check_token("the logit_bias token", id, limits); });
  }
  if (const size_t top = std::max(logprobs_, prompt_logprobs_).value_or(0); top > kMostLogprobs) {
    bad_input("logprobs for the {} likeliest tokens are more than the limit of {}", top,
              kMostLogprobs);
  }
  if (request.max_tokens && *request.max_tokens < length_limit - prompt_length) {
    length_limit = prompt_length + *request.max_tokens;
  }
  ended = length_limit == prompt_length && !prompt_logprobs_;
  if (ended) generation->add({.finish = FinishReason::kLength});
}

bool Sequence::start(size_t cached_tokens, Latencies& latencies) {
  computed = cached_tokens;
  if (std::exchange(started_, true)) return false;
  expense_ = {cached_tokens - cached_tokens % kPageTokens, age_.seconds()};
  latencies.queue.add(expense_.queue_seconds);
  return true;
}

void Sequence::take_logits(std::span<const float> logits, size_t vocabulary, Latencies& latencies) {
  const bool in_prompt = next_output < prompt_length;
  Generation::Update update;
  for (size_t at = 0; at < logits.size(); at += vocabulary) {
    const std::span<const float> row = logits.subspan(at, vocabulary);
    if (++next_output < prompt_length) {
      update.prompt_logprobs.push_back(
          find_logprobs(row, tokens[next_output], prompt_logprobs_.value()));
    } else {
      extend(row, update);
    }
  }
  const double working = age_.seconds() - expense_.queue_seconds;
  if (in_prompt) {
    expense_.prefill_seconds = working;
    const bool sampled = next_output == prompt_length && length_limit > prompt_length;
    if (sampled) latencies.first_token.add(expense_.queue_seconds + working);
  } else {
    latencies.between_tokens.add(working - expense_.prefill_seconds - expense_.decode_seconds);
  }
  expense_.decode_seconds = working - expense_.prefill_seconds;
  update.expense = expense_;
  ended = update.finish.has_value();
  generation->add(std::move(update));
}

void Sequence::extend(std::span<const float> logits, Generation::Update& update) {
  if (tokens.size() < length_limit) {
    const int32_t token = sampler_.sample(logits);
    if (is_end_ && is_end_(token)) {
      update.finish = FinishReason::kStop;
      return;
    }
    if (logprobs_) update.logprobs.push_back(find_logprobs(logits, token, *logprobs_));
    update.tokens.push_back(token);
    tokens.push_back(token);
  }
  if (tokens.size() == length_limit) update.finish = FinishReason::kLength;
}

void Sequence::abort(const Error& error) {
  if (!std::exchange(ended, true)) generation->abort(error);
}

}  // namespace hearth
