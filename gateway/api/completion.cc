#include "gateway/api/completion.h"

#include <algorithm>

#include "common/base/bad_field.h"

namespace hearth {
namespace {

TextStream stream_for(const TextModel& text, std::span<const TokenId> prompt,
                      const CompletionOptions& options) {
  TextStream::Splitter splitter;
  if (options.splits_reasoning && text.has_channels) {
    splitter.emplace<ChannelSplitter>(text.tokenizer, prompt);
  } else if (options.splits_reasoning && text.reasoning_tags) {
    splitter.emplace<ReasoningSplitter>(*text.reasoning_tags, text.tokenizer, prompt);
  }
  return blaming("stop", [&] {
    CompletionOptions::check_stop_count(options.stops.size());
    for (const std::string& stop : options.stops) {
      if (stop.size() <= CompletionOptions::kMaxStopBytes) continue;
      bad_input("a stop string is over {} bytes", CompletionOptions::kMaxStopBytes);
    }
    return TextStream(options.stops, options.is_chat && text.answers_start_with_space, splitter);
  });
}

}  // namespace

void CompletionOptions::check_stop_count(size_t count) {
  if (count <= kMaxStops) return;
  bad_input("{} stop strings or ids are more than the limit of {}", count, kMaxStops);
}

void Completion::Delta::append(const Delta& next) {
  const auto join = [](auto& to, const auto& from) {
    to.insert(to.end(), from.begin(), from.end());
  };
  join(text, next.text);
  join(reasoning, next.reasoning);
  join(tokens, next.tokens);
  join(logprobs, next.logprobs);
  join(prompt_logprobs, next.prompt_logprobs);
  finish = next.finish;
}

Completion::Completion(Engine& engine, const TextModel& text, std::vector<TokenId> prompt,
                       CompletionOptions options)
    : tokenizer_(text.tokenizer),
      prompt_(std::move(prompt)),
      text_(stream_for(text, prompt_, options)) {
  check_prompt(prompt_, engine.limits());
  blaming("stop_token_ids", [&] {
    CompletionOptions::check_stop_count(options.stop_ids.size());
    for (const TokenId id : options.stop_ids) check_token("the stop token", id, engine.limits());
  });
  const auto is_end = [&tokenizer = tokenizer_, ids = options.stop_ids,
                       heeds = !options.ignore_eos](TokenId id) {
    return (heeds && tokenizer.is_end(id)) || std::ranges::count(ids, id) > 0;
  };
  generation_ = engine.submit({prompt_, options.max_tokens, std::move(options.sampling), is_end,
                               options.logprobs, options.prompt_logprobs, std::move(options.client),
                               std::move(options.hooks), options.tenant, options.prefix_scope,
                               options.system_tokens});
}

Completion::Delta Completion::next(std::chrono::milliseconds timeout) {
  Generation::Update update = wait(timeout);
  cost_ = update.cost;
  Delta delta{.logprobs = std::move(update.logprobs),
              .prompt_logprobs = std::move(update.prompt_logprobs),
              .finish = update.finish};
  AnswerParts parts;
  for (const TokenId token : update.tokens) {
    delta.tokens.push_back(token);
    parts += text_.push_token(tokenizer_.piece(token), tokenizer_.control_name(token));
    if (text_.stopped()) break;
  }
  completion_tokens_ += delta.tokens.size();
  delta.logprobs.resize(std::min(delta.logprobs.size(), delta.tokens.size()));
  if (delta.finish || text_.stopped()) parts += text_.finish();
  if (text_.stopped()) {
    generation_->cancel();
    delta.finish = FinishReason::kStop;
  }
  delta.reasoning = std::move(parts.reasoning);
  delta.text = std::move(parts.text);
  finish_ = delta.finish;
  return delta;
}

Generation::Update Completion::wait(std::chrono::milliseconds timeout) {
  try {
    return generation_->wait(timeout);
  } catch (const Error& error) {
    failure_ = error.code();
    throw;
  }
}

}  // namespace hearth
