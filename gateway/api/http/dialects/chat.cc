#include "gateway/api/http/dialects/chat.h"

#include <utility>

#include "gateway/api/http/dialects/openai_answer.h"

namespace hearth::http {
namespace {

std::string content_of(const JsonField& content, bool required) {
  if (!content.present() && !required) return "";
  if (content.is_text()) return content.text();
  if (!content.is_list()) content.reject("must be a string or a list of text parts");
  std::string text;
  for (size_t i = 0; i < content.size(); ++i) {
    const JsonField part = content.item(i);
    if (!part.is_object()) part.reject("must be an object");
    allow_only(part["type"], {"text"});
    text.append(i == 0 ? "" : "\n").append(part.get<std::string>("text"));
    ignore(part, {"cache_control"});
    part.refuse_unread();
  }
  return text;
}

Conversation conversation_of(const JsonField& body) {
  const JsonField messages = body["messages"];
  if (!messages.is_list() || messages.size() == 0)
    messages.reject("must be a list of at least one message");
  ServiceLimits::check_message_count(messages.size());
  Conversation conversation;
  messages.for_each_item([&](const JsonField& message) {
    if (!message.is_object()) message.reject("must be an object");
    const auto role = message.get<std::string>("role");
    conversation.messages.push_back({role, content_of(message["content"], role != "assistant")});
    allow_only(message["tool_calls"], {Json::array()});
    // Clients send an answer back as they got it.
    ignore(message, {"name", "tool_call_id", "reasoning_content", "annotations", "refusal"});
    message.refuse_unread();
  });
  if (const JsonField arguments = body["chat_template_kwargs"]; arguments.present()) {
    if (!arguments.is_object()) arguments.reject("must be an object");
    conversation.template_arguments = arguments.json().dump();
  }
  return conversation;
}

class ChatAnswer final : public OpenAiAnswer {
 public:
  ChatAnswer(Service& service, Query query, Streaming streaming, bool lists_logprobs)
      : OpenAiAnswer(service, std::move(query), streaming, "chatcmpl",
                     streaming.wanted ? "chat.completion.chunk" : "chat.completion"),
        lists_logprobs_(lists_logprobs) {}

 private:
  std::optional<FinishReason> absorb(const Completion::Delta& delta) override {
    text_ += delta.text;
    reasoning_ += delta.reasoning;
    logprobs_.insert(logprobs_.end(), delta.logprobs.begin(), delta.logprobs.end());
    return delta.finish;
  }

  bool has_news() const override {
    return !text_.empty() || !reasoning_.empty() || !logprobs_.empty();
  }

  bool open_stream(ReplyJson& choice) const override {
    choice["delta"] = {{"role", "assistant"}, {"content", ""}};
    return true;
  }

  void take_choice(ReplyJson& choice) override {
    if (lists_logprobs_ && !(streams() && logprobs_.empty())) choice["logprobs"] = take_logprobs();
    ReplyJson& message = choice[streams() ? "delta" : "message"] = ReplyJson::object();
    if (!streams()) message["role"] = "assistant";
    if (!streams() || !text_.empty()) message["content"] = std::exchange(text_, {});
    if (!reasoning_.empty()) message["reasoning_content"] = std::exchange(reasoning_, {});
  }

  ReplyJson describe(const Logprob& entry) const {
    const std::string_view piece = tokenizer().piece(entry.token);
    return {{"token", token_name(tokenizer(), entry.token)},
            {"logprob", finite_logprob(entry.logprob)},
            {"bytes", std::vector<unsigned char>(piece.begin(), piece.end())}};
  }

  ReplyJson take_logprobs() {
    ReplyJson object = {{"content", ReplyJson::array()}, {"refusal", nullptr}};
    for (const TokenLogprobs& entry : std::exchange(logprobs_, {})) {
      ReplyJson item = describe(entry.chosen);
      ReplyJson& top = item["top_logprobs"] = ReplyJson::array();
      for (const Logprob& other : entry.top) top.push_back(describe(other));
      object["content"].push_back(std::move(item));
    }
    return object;
  }

  bool lists_logprobs_;
  // What has not been written yet.
  std::string text_, reasoning_;
  std::vector<TokenLogprobs> logprobs_;
};

}  // namespace

std::unique_ptr<Answer> begin_chat(Service& service, const JsonField& body, Query query) {
  const Streaming streaming = read_openai_request(body, service.model().sampling, query);
  query.prompt = conversation_of(body);
  const std::optional<int64_t> top = integer_within(body["top_logprobs"], 0, kMaxLogprobs);
  const bool lists_logprobs = body["logprobs"].flag_or(false);
  if (lists_logprobs) {
    query.options.logprobs = top.value_or(0);
  } else if (top > 0) {
    body["top_logprobs"].reject("needs logprobs to be true");
  }
  allow_only(body["echo"], {false});
  refuse_unknown_options(body);
  return std::make_unique<ChatAnswer>(service, std::move(query), streaming, lists_logprobs);
}

}  // namespace hearth::http
