#include "gateway/api/http/dialects/openai_answer.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "common/base/text_encoding.h"

namespace hearth::http {
namespace {

ReplyJson blank_choice(size_t index) {
  return {{"index", index}, {"logprobs", nullptr}, {"finish_reason", nullptr}};
}

ReplyJson list_of(ReplyJson item) {
  ReplyJson list = ReplyJson::array();
  list.push_back(std::move(item));
  return list;
}

}  // namespace

ReplyJson write_openai_error(const Failure& failure) {
  const char* type = failure.status >= 500   ? "server_error"
                     : failure.status == 429 ? "rate_limit_error"
                                             : "invalid_request_error";
  return {{"error",
           {{"message", failure.message},
            {"type", type},
            {"param", failure.field ? ReplyJson(*failure.field) : ReplyJson()},
            {"code", failure.code}}}};
}

std::string token_name(const Tokenizer& tokenizer, TokenId token) {
  const std::string_view piece = tokenizer.piece(token);
  if (piece.empty()) return fmt::format("token_id:{}", token);
  if (!find_invalid_utf8(piece)) return std::string(piece);
  std::string name = "bytes:";
  for (const unsigned char byte : piece) name += fmt::format("\\x{:02x}", byte);
  return name;
}

float finite_logprob(float logprob) { return std::max(logprob, -9999.F); }

OpenAiAnswer::OpenAiAnswer(Service& service, Query query, Streaming streaming,
                           std::string_view id_prefix, std::string_view object,
                           MakeWriter make_writer)
    : model_(service.model()), streaming_(streaming), per_prompt_(query.answers) {
  for (std::unique_ptr<Service::Call>& call : service.begin(std::move(query))) {
    std::unique_ptr<ChoiceWriter> writer =
        make_writer(choices_.size() / per_prompt_, call->completion.prompt());
    choices_.push_back({std::move(call), std::move(writer)});
  }
  identity_ = {{"id", random_id(id_prefix)},
               {"object", object},
               {"created", std::time(nullptr)},
               {"model", model_.name}};
}

bool OpenAiAnswer::finished() const {
  return std::ranges::all_of(choices_,
                             [](const Choice& choice) { return choice.finish.has_value(); });
}

std::optional<std::string> OpenAiAnswer::advance() {
  std::optional<std::string> news;
  for (size_t index = 0; index < choices_.size(); ++index) {
    Choice& choice = choices_[index];
    if (choice.finish) continue;
    const Completion::Delta delta = choice.call->completion.next(std::chrono::milliseconds(0));
    if (delta.empty()) continue;
    choice.finish = choice.writer->absorb(delta);
    news = std::move(news).value_or("") + (streams() ? take_events(index) : "");
  }
  if (!news || !finished()) return news;
  ReplyJson choices = ReplyJson::array();
  for (size_t index = 0; !streams() && index < choices_.size(); ++index)
    choices.push_back(take_choice(index, true));
  ReplyJson whole = envelope(std::move(choices), !streams());
  whole["usage"] = write_usage();
  if (!streams()) return write_body(whole);
  return *news + (streaming_.with_usage ? event(write_body(whole)) : "") + event("[DONE]");
}

std::string OpenAiAnswer::take_events(size_t index) {
  Choice& own = choices_[index];
  std::string events;
  const auto add = [&](ReplyJson choice, bool last) {
    events += event(write_body(envelope(list_of(std::move(choice)), last)));
  };
  if (!std::exchange(own.begun, true)) {
    if (ReplyJson choice = blank_choice(index); own.writer->open_stream(choice))
      add(std::move(choice), false);
  }
  if (own.writer->has_news()) add(take_choice(index, false), false);
  if (own.finish) add(take_choice(index, true), true);
  return events;
}

ReplyJson OpenAiAnswer::take_choice(size_t index, bool last) {
  const Choice& own = choices_[index];
  ReplyJson choice = blank_choice(index);
  own.writer->take(choice);
  if (last)
    choice["finish_reason"] = own.call->completion.ended_with_calls() ? "tool_calls"
                              : own.finish == FinishReason::kStop     ? "stop"
                                                                      : "length";
  return choice;
}

ReplyJson OpenAiAnswer::envelope(ReplyJson choices, bool last) const {
  ReplyJson object = identity_;
  object["choices"] = std::move(choices);
  if (streaming_.with_usage) object["usage"] = nullptr;
  if (!last) return object;
  const RequestCost cost = usage().cost;
  object["timings"] = {{"queue_seconds", cost.queue_seconds},
                       {"prefill_seconds", cost.prefill_seconds},
                       {"decode_seconds", cost.decode_seconds}};
  object["quality"] = info(model_.loaded.plan().options.model.quality).name;
  return object;
}

std::string OpenAiAnswer::failure_event(const Failure& failure) {
  return event(write_body(write_openai_error(failure)));
}

Usage OpenAiAnswer::usage() const {
  Usage total;
  for (size_t index = 0; index < choices_.size(); ++index)
    total.add(choices_[index].call->completion, index % per_prompt_ == 0);
  return total;
}

ReplyJson OpenAiAnswer::write_usage() const {
  const Usage total = usage();
  ReplyJson object = {{"prompt_tokens", total.prompt_tokens},
                      {"completion_tokens", total.completion_tokens},
                      {"total_tokens", total.prompt_tokens + total.completion_tokens},
                      {"prompt_tokens_details", {{"cached_tokens", total.cost.cached_tokens}}}};
  if (total.reasoning_tokens > 0)
    object["completion_tokens_details"] = {{"reasoning_tokens", total.reasoning_tokens}};
  return object;
}

}  // namespace hearth::http
