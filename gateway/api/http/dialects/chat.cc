#include "gateway/api/http/dialects/chat.h"

#include <utility>

#include "gateway/api/http/dialects/openai_answer.h"
#include "gateway/api/http/dialects/openai_tools.h"

namespace hearth::http {
namespace {

ToolCall call_of(const JsonField& call) {
  if (!call.is_object()) call.reject("must be an object");
  allow_only(call["type"], {"function"});
  ignore(call, {"index"});
  const JsonField function = call["function"];
  const JsonField arguments = function["arguments"];
  return {call.get<std::string>("id", ""), function.get<std::string>("name"),
          arguments.is_object() ? std::string(arguments.source())
                                : function.get<std::string>("arguments", "")};
}

ChatMessage message_of(const JsonField& given) {
  if (!given.is_object()) given.reject("must be an object");
  ChatMessage message{.role = given.get<std::string>("role"),
                      .call_id = given.get<std::string>("tool_call_id", ""),
                      .name = given.get<std::string>("name", "")};
  if (message.role != "assistant" || given["content"].present())
    message.content = text_of(given["content"]);
  for (const char* key : {"thinking", "reasoning", "reasoning_content"}) {
    if (given[key].is_text() && !given[key].text().empty()) message.reasoning = given[key].text();
  }
  given["tool_calls"].for_each_item(
      [&](const JsonField& call) { message.calls.push_back(call_of(call)); });
  for (const char* key : {"audio", "function_call"}) allow_only(given[key], {});
  allow_only(given["images"], {Json::array()});
  // Clients send an answer back as they got it.
  ignore(given, {"content", "annotations", "refusal", "parsed"});
  return message;
}

Conversation conversation_of(const JsonField& body) {
  const JsonField messages = body["messages"];
  if (!messages.is_list() || messages.size() == 0)
    messages.reject("must be a list of at least one message");
  ServiceLimits::check_message_count(messages.size());
  Conversation conversation{.tools = read_tools(body)};
  messages.for_each_item(
      [&](const JsonField& message) { conversation.messages.push_back(message_of(message)); });
  read_template_options(body, conversation);
  // vLLM has the first two.
  const std::optional<bool> continues = body.find<bool>("continue_final_message");
  const std::optional<bool> opens_turn = body.find<bool>("add_generation_prompt");
  const bool template_decides =
      body["chat_template_kwargs"].json().contains("add_generation_prompt");
  if (continues == true && conversation.messages.back().role != "assistant")
    body["continue_final_message"].reject("needs a last message that is the assistant's");
  if (continues.value_or(opens_turn != true && !template_decides))
    continue_last_message(conversation);
  if (opens_turn == false && !conversation.continues && continues != true)
    body["add_generation_prompt"].unsupported();
  return conversation;
}

class ChatChoice final : public ChoiceWriter {
 public:
  ChatChoice(const Tokenizer& tokenizer, bool streams, bool lists_logprobs)
      : tokenizer_(tokenizer), streams_(streams), lists_logprobs_(lists_logprobs) {}

  std::optional<FinishReason> absorb(const Completion::Delta& delta) override {
    unwritten_ += delta;
    logprobs_.insert(logprobs_.end(), delta.logprobs.begin(), delta.logprobs.end());
    return delta.finish;
  }

  bool has_news() const override {
    return !unwritten_.text.empty() || !unwritten_.reasoning.empty() || !unwritten_.calls.empty() ||
           !logprobs_.empty();
  }

  bool open_stream(ReplyJson& choice) const override {
    choice["delta"] = {{"role", "assistant"}, {"content", ""}};
    return true;
  }

  void take(ReplyJson& choice) override {
    if (lists_logprobs_ && !(streams_ && logprobs_.empty())) choice["logprobs"] = take_logprobs();
    const auto [reasoning, text, calls] = std::exchange(unwritten_, {});
    ReplyJson& message = choice[streams_ ? "delta" : "message"] = ReplyJson::object();
    if (!streams_)
      message = {{"role", "assistant"}, {"content", calls.empty() ? ReplyJson("") : ReplyJson()}};
    if (!text.empty()) message["content"] = text;
    if (!reasoning.empty()) message["reasoning_content"] = reasoning;
    for (const CallPiece& piece : calls) message["tool_calls"].push_back(write_call(piece));
  }

 private:
  ReplyJson write_call(const CallPiece& piece) const {
    ReplyJson call = ReplyJson::object();
    if (streams_) call["index"] = piece.index;
    if (!piece.name.empty())
      call.update({{"id", piece.id}, {"type", "function"}, {"function", {{"name", piece.name}}}});
    call["function"]["arguments"] = piece.arguments;
    return call;
  }

  ReplyJson describe(const Logprob& entry) const {
    const std::string_view piece = tokenizer_.piece(entry.token);
    return {{"token", token_name(tokenizer_, entry.token)},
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

  const Tokenizer& tokenizer_;
  bool streams_, lists_logprobs_;
  // What has not been written yet.
  AnswerParts unwritten_;
  std::vector<TokenLogprobs> logprobs_;
};

}  // namespace

std::unique_ptr<Answer> begin_chat(Service& service, const JsonField& body, Query query) {
  const Streaming streaming = read_openai_request(body, service.model().sampling, query);
  query.prompts.emplace_back(conversation_of(body));
  query.tool_choice = read_tool_choice(body);
  const std::optional<int64_t> top = integer_within(body["top_logprobs"], 0, kMaxLogprobs);
  const bool lists_logprobs = body["logprobs"].flag_or(false);
  if (lists_logprobs) {
    query.options.logprobs = top.value_or(0);
  } else if (top > 0) {
    body["top_logprobs"].reject("needs logprobs to be true");
  }
  allow_only(body["echo"], {false});
  allow_only(body["suffix"], {""});
  return std::make_unique<OpenAiAnswer>(
      service, std::move(query), streaming, "chatcmpl-",
      streaming.wanted ? "chat.completion.chunk" : "chat.completion",
      [&](size_t /*prompt*/, const std::vector<TokenId>& /*tokens*/) {
        return std::make_unique<ChatChoice>(service.model().text.tokenizer, streaming.wanted,
                                            lists_logprobs);
      });
}

}  // namespace hearth::http
