#include "gateway/api/http/dialects/messages.h"

#include <utility>

#include "gateway/api/http/dialects/openai_request.h"
#include "gateway/api/http/dialects/openai_tools.h"

namespace hearth::http {
namespace {

void append_paragraph(std::string& text, const std::string& more) {
  text.append(text.empty() || more.empty() ? "" : "\n\n").append(more);
}

std::string system_text_of(const JsonField& system) {
  if (!system.is_list()) return system.present() ? text_of(system) : "";
  std::string text;
  system.for_each_item([&](const JsonField& block) {
    allow_only(block["type"], {"text"});
    ignore(block, {"cache_control"});
    const auto part = block.get<std::string>("text");
    // That line differs in each request, and would keep the whole prompt from being reused.
    if (!part.starts_with("x-anthropic-billing-header:")) append_paragraph(text, part);
  });
  return text;
}

// A template wants each result as a message of its own, which comes before the user's text.
void add_message(const JsonField& given, std::vector<ChatMessage>& messages) {
  if (!given.is_object()) given.reject("must be an object");
  ChatMessage message{.role = given.get<std::string>("role")};
  allow_only(given["role"], {"user", "assistant", "system"});
  const JsonField content = given["content"];
  const size_t before = messages.size();
  const auto read_block = [&](const JsonField& block) {
    const auto type = block.get<std::string>("type");
    ignore(block, {"cache_control", "caller", "citations", "data", "signature"});
    if (type == "text") {
      append_paragraph(message.content, block.get<std::string>("text"));
    } else if (type == "thinking") {
      append_paragraph(message.reasoning, block.get<std::string>("thinking"));
    } else if (type == "tool_use") {
      message.calls.push_back({block.get<std::string>("id"), block.get<std::string>("name"),
                               std::string(block["input"].source())});
    } else if (type == "tool_result") {
      const std::string result = block["content"].present() ? text_of(block["content"]) : "";
      messages.push_back({.role = "tool",
                          .content = (block["is_error"].flag_or(false) ? "Error: " : "") + result,
                          .call_id = block.get<std::string>("tool_use_id")});
    } else if (type != "redacted_thinking") {
      block["type"].unsupported();
    }
  };
  if (content.is_list()) {
    content.for_each_item(read_block);
  } else {
    message.content = text_of(content);
  }
  if (messages.size() == before || !message.content.empty()) messages.push_back(std::move(message));
}

ToolChoice anthropic_tool_choice(const JsonField& given) {
  const JsonField type = given["type"];
  allow_only(type, {"auto", "any", "none", "tool"});
  ToolChoice choice{.parallel = !given["disable_parallel_tool_use"].flag_or(false)};
  if (type.json() == "tool")
    return {ToolChoice::Mode::kRequired, {given.get<std::string>("name")}, false};
  if (type.json() == "any") choice.mode = ToolChoice::Mode::kRequired;
  if (type.json() == "none") choice.mode = ToolChoice::Mode::kNone;
  return choice;
}

// Returns whether the client wants to see the thinking.
bool read_message_request(Service& service, const JsonField& body, Query& query) {
  read_options(body, service.model().sampling, query);
  // Its other keys are the client's own text, which must not reach the log as unknown ones.
  if (const Json& metadata = body["metadata"].json();
      metadata.contains("user_id") && metadata["user_id"].is_string())
    query.user = metadata["user_id"];
  const JsonField messages = body["messages"];
  if (!messages.is_list() || messages.size() == 0)
    messages.reject("must be a list of at least one message");
  ServiceLimits::check_message_count(messages.size());
  Conversation conversation;
  if (std::string system = system_text_of(body["system"]); !system.empty())
    conversation.messages.push_back({"system", std::move(system)});
  messages.for_each_item(
      [&](const JsonField& message) { add_message(message, conversation.messages); });
  continue_last_message(conversation);
  body["tools"].for_each_item([&](const JsonField& tool) {
    allow_only(tool["type"], {"custom"});
    ignore(tool, {"cache_control"});
    conversation.tools.push_back(
        Tool::of(tool.get<std::string>("name"), tool.find<std::string>("description"),
                 std::string(tool["input_schema"].source()), tool["strict"].flag_or(false)));
  });
  query.tool_choice = anthropic_tool_choice(body["tool_choice"]);
  allow_only(body["mcp_servers"], {Json::array()});

  const JsonField output = body["output_config"];
  query.format =
      read_format_object(output["format"].present() ? output["format"] : body["output_format"]);
  read_template_options(body, conversation);
  conversation.reasoning_effort = output.get<std::string>("effort", conversation.reasoning_effort);
  // In this API, thinking is off unless it is asked for.
  const bool thinks = conversation.enable_thinking.value_or(
      body["thinking"].get<std::string>("type", "disabled") != "disabled");
  conversation.enable_thinking = thinks;
  query.prompts.emplace_back(std::move(conversation));
  return thinks;
}

class TokenCount final : public Answer {
 public:
  explicit TokenCount(size_t tokens) : tokens_(tokens) {}

  bool streams() const override { return false; }
  bool finished() const override { return true; }
  std::optional<std::string> advance() override { return write_body({{"input_tokens", tokens_}}); }
  std::string failure_event(const Failure& /*failure*/) override { return {}; }
  Usage usage() const override { return {.prompt_tokens = tokens_}; }

 private:
  size_t tokens_;
};

}  // namespace

std::unique_ptr<Answer> begin_message(Service& service, const JsonField& body, Query query) {
  const bool thinks = read_message_request(service, body, query);
  return make_message_answer(service, std::move(query), body["stream"].flag_or(false), thinks);
}

std::unique_ptr<Answer> count_message_tokens(Service& service, const JsonField& body, Query query) {
  read_message_request(service, body, query);
  return std::make_unique<TokenCount>(service.count_tokens(std::move(query)));
}

}  // namespace hearth::http
