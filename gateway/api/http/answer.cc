#include "gateway/api/http/answer.h"

#include <ctime>
#include <random>

#include "gateway/api/http/message.h"

namespace hearth::http {
namespace {

std::string identity_of(const AnswerFormat& format, std::string_view model) {
  const bool chat = format.endpoint == Endpoint::kChat;
  const std::string_view object = !chat           ? "text_completion"
                                  : format.stream ? "chat.completion.chunk"
                                                  : "chat.completion";
  std::random_device random;
  return fmt::format(R"("id":"{}-{:08x}{:08x}{:08x}","object":"{}","created":{},"model":{})",
                     chat ? "chatcmpl" : "cmpl", random(), random(), random(), object,
                     std::time(nullptr), json_string(model));
}

}  // namespace

Answer::Answer(Service& service, OpenAiRequest request)
    : format_(request.format),
      model_(service.model()),
      identity_(identity_of(format_, model_.name)) {
  const Tokenizer& tokenizer = model_.text.tokenizer;
  const auto* text = std::get_if<std::string>(&request.query.prompt);
  const bool echoes_ids = format_.echo && text == nullptr;
  if (format_.echo && text != nullptr) echo_ = *text;
  call_ = service.begin(std::move(request.query));
  const std::vector<TokenId>& prompt = call_->completion.prompt();
  if (echoes_ids) echo_ = tokenizer.decode(prompt);
  text_ = echo_;
  if (format_.logprobs) logprobs_.emplace(format_.endpoint, tokenizer, echo_);
  if (format_.logprobs && format_.echo) logprobs_->add_first(prompt.front());
}

std::optional<std::string> Answer::advance() {
  const Completion::Delta delta = call_->completion.next(std::chrono::milliseconds(0));
  if (delta.empty()) return std::nullopt;
  absorb(delta);
  if (format_.stream) return take_events(!std::exchange(begun_, true));
  if (!finish_) return "";
  return envelope(take_choice(finish_reason()), usage() + summary());
}

void Answer::absorb(const Completion::Delta& delta) {
  if (logprobs_) {
    logprobs_->add_prompt(delta.prompt_logprobs);
    logprobs_->add_answer(delta.logprobs);
  }
  finish_ = delta.finish;
  if (format_.lists_end_token && !delta.tokens.empty() &&
      model_.text.tokenizer.is_end(delta.tokens.back())) {
    finish_ = FinishReason::kStop;
    return;
  }
  text_ += delta.text;
  reasoning_ += delta.reasoning;
}

std::string Answer::take_events(bool first) {
  std::string events;
  if (first && format_.endpoint == Endpoint::kChat) {
    events = chunk(R"({"index":0,"delta":{"role":"assistant","content":""},)"
                   R"("logprobs":null,"finish_reason":null})");
  }
  if (!text_.empty() || !reasoning_.empty() || (logprobs_ && !logprobs_->empty())) {
    events += chunk(take_choice("null"));
  }
  if (!finish_) return events;
  events += chunk(take_choice(finish_reason()), summary());
  if (format_.stream_usage) events += event(envelope("", usage()));
  return events + event("[DONE]");
}

std::string Answer::take_choice(std::string_view finish_reason) {
  std::string body;
  if (format_.endpoint == Endpoint::kCompletions) {
    body = fmt::format(R"("text":{})", json_string(text_));
  } else {
    std::string members = format_.stream ? "" : R"("role":"assistant")";
    const auto add = [&members](std::string_view key, std::string_view value) {
      members += fmt::format(R"({}"{}":{})", members.empty() ? "" : ",", key, json_string(value));
    };
    if (!format_.stream || !text_.empty()) add("content", text_);
    if (!reasoning_.empty()) add("reasoning_content", reasoning_);
    body = fmt::format(R"("{}":{{{}}})", format_.stream ? "delta" : "message", members);
  }
  text_.clear();
  reasoning_.clear();
  const bool has_logprobs = logprobs_ && !(format_.stream && logprobs_->empty());
  return fmt::format(R"({{"index":0,{},"logprobs":{},"finish_reason":{}}})", body,
                     has_logprobs ? logprobs_->take() : "null", finish_reason);
}

std::string Answer::chunk(std::string_view choice, std::string_view summary) const {
  const std::string_view no_usage = format_.stream_usage ? R"(,"usage":null)" : "";
  return event(envelope(choice, fmt::format("{}{}", no_usage, summary)));
}

// Each of `members` begins with its comma.
std::string Answer::envelope(std::string_view choices, std::string_view members) const {
  return fmt::format(R"({{{},"choices":[{}]{}}})", identity_, choices, members);
}

std::string_view Answer::finish_reason() const {
  return finish_ == FinishReason::kStop ? R"("stop")" : R"("length")";
}

std::string Answer::usage() const {
  const Completion& completion = call_->completion;
  const size_t prompt = completion.prompt().size();
  const size_t generated = completion.completion_tokens();
  return fmt::format(R"(,"usage":{{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},)"
                     R"("prompt_tokens_details":{{"cached_tokens":{}}}}})",
                     prompt, generated, prompt + generated, completion.cost().cached_tokens);
}

std::string Answer::summary() const {
  const RequestCost& cost = call_->completion.cost();
  return fmt::format(R"(,"timings":{{"queue_seconds":{:.6f},"prefill_seconds":{:.6f},)"
                     R"("decode_seconds":{:.6f}}},"quality":{})",
                     cost.queue_seconds, cost.prefill_seconds, cost.decode_seconds,
                     json_string(info(model_.loaded.plan().options.quality).name));
}

}  // namespace hearth::http
