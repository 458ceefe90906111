#include "gateway/api/completion.h"

#include <algorithm>
#include <random>

#include "common/base/bad_field.h"

namespace hearth {
namespace {

TextStream stream_for(const TextModel& text, std::span<const TokenId> prompt,
                      const CompletionOptions& options) {
  TextStream::Splitter splitter;
  if (options.splits_reasoning && text.has_channels) {
    splitter.emplace<ChannelSplitter>(text.tokenizer, prompt, options.rules.has_calls);
  } else if (options.splits_reasoning && text.reasoning_tags) {
    splitter.emplace<ReasoningSplitter>(*text.reasoning_tags, text.tokenizer, prompt);
  }
  return blaming("stop", [&] {
    CompletionOptions::check_stop_count(options.stops.size());
    for (const std::string& stop : options.stops) {
      if (stop.size() <= CompletionOptions::kMaxStopBytes) continue;
      bad_input("a stop string is over {} bytes", CompletionOptions::kMaxStopBytes);
    }
    const bool drops_space = options.is_chat && text.answers_start_with_space &&
                             !options.continues && !options.rules.is_exact;
    TextStream stream(options.stops, drops_space, splitter);
    if (options.rules.parser) stream.read_calls(*options.rules.parser);
    if (options.rules.is_json) stream.expect_json();
    return stream;
  });
}

}  // namespace

std::string random_id(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

void CompletionOptions::check_stop_count(size_t count) {
  if (count <= kMaxStops) return;
  bad_input("{} stop strings or ids are more than the limit of {}", count, kMaxStops);
}

void Completion::Delta::append(const Delta& next) {
  const auto join = [](auto& to, const auto& from) {
    to.insert(to.end(), from.begin(), from.end());
  };
  *this += next;
  join(tokens, next.tokens);
  join(logprobs, next.logprobs);
  join(prompt_logprobs, next.prompt_logprobs);
  finish = next.finish;
}

Completion::Completion(Engine& engine, const TextModel& text, std::vector<TokenId> prompt,
                       CompletionOptions options)
    : model_(text),
      is_constrained_(options.grammar != nullptr),
      prompt_(std::move(prompt)),
      text_(stream_for(text, prompt_, options)) {
  check_prompt(prompt_, engine.limits());
  blaming("stop_token_ids", [&] {
    CompletionOptions::check_stop_count(options.stop_ids.size());
    for (const TokenId id : options.stop_ids) check_token("the stop token", id, engine.limits());
  });
  const auto is_end = [&tokenizer = text.tokenizer, ids = options.stop_ids,
                       heeds = !options.ignore_eos || is_constrained_](TokenId id) {
    return (heeds && tokenizer.is_end(id)) || std::ranges::count(ids, id) > 0;
  };
  generation_ =
      engine.submit({prompt_, options.max_tokens, std::move(options.sampling), is_end,
                     options.logprobs, options.prompt_logprobs, std::move(options.client),
                     std::move(options.hooks), options.tenant, options.prefix_scope,
                     options.system_tokens, is_constrained_ ? options.grammar->start() : nullptr});
}

Completion::Delta Completion::next(std::chrono::milliseconds timeout) {
  Generation::Update update = wait(timeout);
  cost_ = update.cost;
  Delta delta{{}, {}, std::move(update.logprobs), std::move(update.prompt_logprobs), update.finish};
  for (const TokenId token : update.tokens) {
    delta.tokens.push_back(token);
    const std::string_view piece =
        is_constrained_ ? model_.spelling(token) : model_.tokenizer.piece(token);
    const AnswerParts parts = text_.push_token(piece, model_.tokenizer.control_name(token));
    reasoning_tokens_ += parts.reasoning.empty() ? 0 : 1;
    delta += parts;
    if (text_.stopped()) break;
  }
  completion_tokens_ += delta.tokens.size();
  delta.logprobs.resize(std::min(delta.logprobs.size(), delta.tokens.size()));
  if (delta.finish || text_.stopped()) delta += text_.finish();
  if (text_.stopped()) {
    generation_->cancel();
    delta.finish = FinishReason::kStop;
  }
  for (CallPiece& call : delta.calls) {
    if (!call.name.empty()) call.id = random_id("call_");
    has_called_ = true;
  }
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
