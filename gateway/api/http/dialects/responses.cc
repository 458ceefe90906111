#include "gateway/api/http/dialects/responses.h"

#include <utility>

#include "gateway/api/http/dialects/openai_request.h"
#include "gateway/api/http/dialects/openai_tools.h"

namespace hearth::http {
namespace {

// Items in a row that are the assistant's make one message, and so do the system's.
std::string& text_to_extend(std::vector<ChatMessage>& messages, const std::string& role,
                            std::string ChatMessage::*part) {
  const bool joins = !messages.empty() && messages.back().role == role && role != "user";
  if (!joins) messages.push_back({role});
  std::string& text = messages.back().*part;
  return text.append(text.empty() ? "" : "\n\n");
}

void add_item(const JsonField& item, std::vector<ChatMessage>& messages) {
  if (!item.is_object()) item.reject("must be an object");
  ignore(item, {"id", "status", "encrypted_content", "phase"});
  const auto type = item.get<std::string>("type", "message");
  if (type == "message") {
    allow_only(item["role"], {"system", "developer", "user", "assistant"});
    const auto role = item.get<std::string>("role");
    text_to_extend(messages, role == "developer" ? "system" : role, &ChatMessage::content) +=
        text_of(item["content"]);
  } else if (type == "reasoning") {
    const JsonField summary = item["summary"];
    const JsonField parts = item["content"].size() > 0 ? item["content"] : summary;
    if (parts.size() > 0)
      text_to_extend(messages, "assistant", &ChatMessage::reasoning) += text_of(parts);
  } else if (type == "function_call") {
    if (messages.empty() || messages.back().role != "assistant") messages.push_back({"assistant"});
    messages.back().calls.push_back({item.get<std::string>("call_id"),
                                     item.get<std::string>("name"),
                                     item.get<std::string>("arguments")});
  } else if (type == "function_call_output") {
    messages.push_back({.role = "tool",
                        .content = text_of(item["output"]),
                        .call_id = item.get<std::string>("call_id")});
  } else {
    item["type"].unsupported();
  }
}

OrderedJson repeated_settings(const JsonField& body, const Query& query) {
  Json settings = {{"instructions", nullptr},
                   {"max_output_tokens", nullptr},
                   {"metadata", Json::object()},
                   {"parallel_tool_calls", true},
                   {"temperature", query.options.sampling.temperature},
                   {"text", {{"format", {{"type", "text"}}}}},
                   {"tool_choice", "auto"},
                   {"tools", Json::array()},
                   {"top_p", query.options.sampling.top_p}};
  for (const auto& setting : settings.items()) {
    if (const JsonField given = body[setting.key()]; given.present())
      setting.value() = given.json();
  }
  return parse_ordered_object(settings.dump(), "the request");
}

}  // namespace

std::unique_ptr<Answer> begin_response(Service& service, const JsonField& body, Query query) {
  for (const char* key : {"previous_response_id", "conversation", "prompt"}) {
    if (body[key].present())
      body[key].reject(
          "is not supported, since Hearth stores nothing; send the whole conversation as input");
  }
  allow_only(body["background"], {false});
  allow_only(body["truncation"], {"disabled", "auto"});
  allow_only(body["top_logprobs"], {0});
  read_options(body, service.model().sampling, query);
  Conversation conversation{.tools = read_tools(body)};
  if (const auto instructions = body.get<std::string>("instructions", ""); !instructions.empty())
    conversation.messages.push_back({"system", instructions});
  const JsonField input = body["input"];
  if (input.is_text()) {
    conversation.messages.push_back({"user", input.text()});
  } else {
    if (!input.is_list() || input.size() == 0)
      input.reject("must be a string or a list of at least one item");
    ServiceLimits::check_message_count(input.size());
    input.for_each_item([&](const JsonField& item) { add_item(item, conversation.messages); });
  }
  read_template_options(body, conversation);
  query.prompts.emplace_back(std::move(conversation));
  query.tool_choice = read_tool_choice(body);
  query.format = read_format_object(body["text"]["format"]);
  OrderedJson settings = repeated_settings(body, query);
  return make_response_answer(service, std::move(query), body["stream"].flag_or(false),
                              std::move(settings));
}

}  // namespace hearth::http
