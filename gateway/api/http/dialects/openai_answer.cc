#include "gateway/api/http/dialects/openai_answer.h"

#include <algorithm>
#include <ctime>
#include <random>
#include <utility>

#include "common/base/text_encoding.h"

namespace hearth::http {
namespace {

ReplyJson blank_choice() {
  return {{"index", 0}, {"logprobs", nullptr}, {"finish_reason", nullptr}};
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
                           std::string_view id_prefix, std::string_view object)
    : model_(service.model()), streaming_(streaming), call_(service.begin(std::move(query))) {
  std::random_device random;
  identity_ = {
      {"id", fmt::format("{}-{:08x}{:08x}{:08x}", id_prefix, random(), random(), random())},
      {"object", object},
      {"created", std::time(nullptr)},
      {"model", model_.name}};
}

std::optional<std::string> OpenAiAnswer::advance() {
  const Completion::Delta delta = call_->completion.next(std::chrono::milliseconds(0));
  if (delta.empty()) return std::nullopt;
  finish_ = absorb(delta);
  if (streams()) return take_events();
  if (!finish_) return "";
  ReplyJson whole = take_envelope(true);
  whole["usage"] = usage();
  return write_body(whole);
}

std::string OpenAiAnswer::take_events() {
  std::string events;
  const auto add = [&](const ReplyJson& chunk) { events += event(write_body(chunk)); };
  if (!std::exchange(begun_, true)) {
    if (ReplyJson choice = blank_choice(); open_stream(choice))
      add(envelope(list_of(std::move(choice))));
  }
  if (has_news()) add(take_envelope(false));
  if (!finish_) return events;
  add(take_envelope(true));
  if (streaming_.with_usage) {
    ReplyJson chunk = envelope(ReplyJson::array());
    chunk["usage"] = usage();
    add(chunk);
  }
  return events + event("[DONE]");
}

ReplyJson OpenAiAnswer::take_envelope(bool last) {
  ReplyJson choice = blank_choice();
  take_choice(choice);
  if (last) choice["finish_reason"] = finish_ == FinishReason::kStop ? "stop" : "length";
  ReplyJson object = envelope(list_of(std::move(choice)));
  if (!last) return object;
  const RequestCost& cost = call_->completion.cost();
  object["timings"] = {{"queue_seconds", cost.queue_seconds},
                       {"prefill_seconds", cost.prefill_seconds},
                       {"decode_seconds", cost.decode_seconds}};
  object["quality"] = info(model_.loaded.plan().options.model.quality).name;
  return object;
}

ReplyJson OpenAiAnswer::envelope(ReplyJson choices) const {
  ReplyJson object = identity_;
  object["choices"] = std::move(choices);
  if (streaming_.with_usage) object["usage"] = nullptr;
  return object;
}

ReplyJson OpenAiAnswer::usage() const {
  const Completion& completion = call_->completion;
  const size_t generated = completion.completion_tokens();
  return {{"prompt_tokens", prompt().size()},
          {"completion_tokens", generated},
          {"total_tokens", prompt().size() + generated},
          {"prompt_tokens_details", {{"cached_tokens", completion.cost().cached_tokens}}}};
}

}  // namespace hearth::http
