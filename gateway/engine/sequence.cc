#include "gateway/engine/sequence.h"

#include "common/kernels/layout.h"

namespace hearth {

Sequence::Sequence(Request request, const EngineLimits& limits)
    : decoder(request, limits),
      generation(std::make_shared<Generation>(std::move(request.hooks))),
      tokens(std::move(request.prompt)),
      prompt_length(tokens.size()),
      system_tokens(request.system_tokens),
      holding{{request.prefix_scope}},
      client(std::move(request.client)),
      tenant(request.tenant),
      ended(decoder.needs_nothing()) {
  if (ended) generation->add({.finish = FinishReason::kLength});
}

bool Sequence::start(size_t cached_tokens, Latencies& latencies) {
  computed = cached_tokens;
  if (std::exchange(started_, true)) return false;
  cost_ = {cached_tokens - cached_tokens % kPageTokens, age_.seconds()};
  latencies.queue.add(cost_.queue_seconds);
  return true;
}

void Sequence::publish(Generation::Update update, Latencies& latencies) {
  const bool in_prompt = tokens.size() == prompt_length;
  tokens.insert(tokens.end(), update.tokens.begin(), update.tokens.end());
  const double working = age_.seconds() - cost_.queue_seconds;
  if (in_prompt) {
    cost_.prefill_seconds = working;
    const bool sampled = !update.tokens.empty() || update.finish == FinishReason::kStop;
    if (sampled) latencies.first_token.add(cost_.queue_seconds + working);
  } else {
    // The tokens of one step share its time.
    const size_t count = update.tokens.size() + (update.finish == FinishReason::kStop ? 1 : 0);
    const double seconds = working - cost_.prefill_seconds - cost_.decode_seconds;
    for (size_t i = 0; i < count; ++i)
      latencies.between_tokens.add(seconds / static_cast<double>(count));
  }
  cost_.decode_seconds = working - cost_.prefill_seconds;
  update.cost = cost_;
  ended = update.finish.has_value();
  generation->add(std::move(update));
}

void Sequence::abort(const Error& error) {
  if (!std::exchange(ended, true)) generation->abort(error);
}

}  // namespace hearth
