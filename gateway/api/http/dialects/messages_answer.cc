#include <array>
#include <utility>

#include "gateway/api/http/dialects/block_answer.h"
#include "gateway/api/http/dialects/messages.h"

namespace hearth::http {
namespace {

class MessageAnswer final : public BlockAnswer {
 public:
  MessageAnswer(Service& service, Query query, bool streams, bool shows_thinking)
      : BlockAnswer(service, std::move(query), streams, shows_thinking) {}

  std::string failure_event(const Failure& failure) override {
    return event("error", write_body(write_anthropic_error(failure)));
  }

 private:
  void on_start() override {
    OrderedJson message = head();
    message["usage"]["output_tokens"] = 0;
    send({{"type", "message_start"}, {"message", message}});
  }

  void on_open() override {
    send({{"type", "content_block_start"},
          {"index", last_index()},
          {"content_block", write_block(blocks().back())}});
  }

  void on_growth(const std::string& text) override {
    // By the block's kind: the delta's type, and its key.
    constexpr std::array<std::array<const char*, 2>, 3> kDeltas = {
        {{"thinking_delta", "thinking"},
         {"text_delta", "text"},
         {"input_json_delta", "partial_json"}}};
    const auto& [type, key] = kDeltas[static_cast<size_t>(blocks().back().kind)];
    send({{"type", "content_block_delta"},
          {"index", last_index()},
          {"delta", {{"type", type}, {key, text}}}});
  }

  void on_close() override { send({{"type", "content_block_stop"}, {"index", last_index()}}); }

  void on_end() override {
    send({{"type", "message_delta"}, {"delta", ending()}, {"usage", write_usage()}});
    send({{"type", "message_stop"}});
  }

  OrderedJson whole() const override {
    OrderedJson message = head();
    for (const Block& block : blocks()) message["content"].push_back(write_block(block));
    message.update(ending());
    return message;
  }

  size_t last_index() const { return blocks().size() - 1; }

  OrderedJson head() const {
    return {{"id", id_},
            {"type", "message"},
            {"role", "assistant"},
            {"model", model_name()},
            {"content", OrderedJson::array()},
            {"stop_reason", nullptr},
            {"stop_sequence", nullptr},
            {"usage", write_usage()}};
  }

  static OrderedJson write_block(const Block& block) {
    if (block.kind == Block::Kind::kText) return {{"type", "text"}, {"text", block.text}};
    if (block.kind == Block::Kind::kReasoning)
      return {{"type", "thinking"}, {"thinking", block.text}, {"signature", ""}};
    return {{"type", "tool_use"},
            {"id", block.call_id},
            {"name", block.name},
            {"input", input_of(block.text)}};
  }

  // Arguments that have not come yet, or that `max_tokens` has cut, are no object.
  static OrderedJson input_of(const std::string& arguments) {
    try {
      return parse_ordered_object(arguments, "the arguments");
    } catch (const Error&) {
      return OrderedJson::object();
    }
  }

  OrderedJson ending() const {
    const std::string& stop = completion().stop_string();
    const char* reason = completion().finish() == FinishReason::kLength ? "max_tokens"
                         : completion().ended_with_calls()              ? "tool_use"
                         : stop.empty()                                 ? "end_turn"
                                                                        : "stop_sequence";
    return {{"stop_reason", reason},
            {"stop_sequence", stop.empty() ? OrderedJson() : OrderedJson(stop)}};
  }

  // Here the tokens that were cached are not among those of the input.
  OrderedJson write_usage() const {
    const Usage total = usage();
    return {{"input_tokens", total.prompt_tokens - total.cost.cached_tokens},
            {"cache_creation_input_tokens", 0},
            {"cache_read_input_tokens", total.cost.cached_tokens},
            {"output_tokens", total.completion_tokens}};
  }

  const std::string id_ = random_id("msg_");
};

const char* anthropic_error_type(int status) {
  switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 413: return "request_too_large";
    case 429: return "rate_limit_error";
    case 503: return "overloaded_error";
    default: return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

}  // namespace

std::unique_ptr<Answer> make_message_answer(Service& service, Query query, bool streams,
                                            bool shows_thinking) {
  return std::make_unique<MessageAnswer>(service, std::move(query), streams, shows_thinking);
}

ReplyJson write_anthropic_error(const Failure& failure) {
  // Agents shorten their history when they see these words.
  const char* lead = failure.code == "context_length_exceeded" ? "prompt is too long: " : "";
  return {{"type", "error"},
          {"error",
           {{"type", anthropic_error_type(failure.status)}, {"message", lead + failure.message}}}};
}

}  // namespace hearth::http
