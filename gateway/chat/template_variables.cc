#include "gateway/chat/template_variables.h"

#include <algorithm>

#include "gateway/chat/jinja/json.h"
#include "gateway/text/unicode.h"

namespace hearth {
namespace {

using jinja::Members;
using jinja::Origin;
using jinja::Value;

Value text_value(std::string_view text, Origin origin = Origin::kTemplate) {
  return Value::string(jinja::Text(text, origin));
}

Value input_value(std::string_view text) {
  require_utf8(text, "a message");
  return text_value(text, Origin::kInput);
}

Value object_from(std::string_view json, std::string_view name) {
  Value object = jinja::read_json(json, name, true);
  if (!object.is(jinja::Kind::kDict)) bad_input("{} must be a JSON object", name);
  return object;
}

Value list_calls(const ChatMessage& message, size_t index, jinja::Budget& budget) {
  jinja::Items items;
  for (const ToolCall& call : message.calls) {
    const std::string place =
        fmt::format("the arguments' text of call {} in messages[{}]", items.size(), index);
    const Members function = {{text_value("name"), input_value(call.name)},
                              {text_value("arguments"),
                               object_from(call.arguments.empty() ? "{}" : call.arguments, place)}};
    Members members = {{text_value("type"), text_value("function")},
                       {text_value("function"), Value::dict(function, budget)}};
    if (!call.id.empty()) members.emplace(members.begin(), text_value("id"), input_value(call.id));
    items.push_back(Value::dict(std::move(members), budget));
  }
  return Value::sequence(jinja::Kind::kList, std::move(items), budget);
}

// A role is one of a few fixed words, of which some templates make a token: '<|' + role + '|>'.
Value list_messages(std::span<const ChatMessage> messages) {
  jinja::Budget budget;
  jinja::Items items;
  for (const ChatMessage& message : messages) {
    Members members = {{text_value("role"), text_value(message.role)},
                       {text_value("content"), text_value(message.content, Origin::kInput)}};
    const auto add = [&](std::string_view key, const std::string& text) {
      if (!text.empty()) members.emplace_back(text_value(key), input_value(text));
    };
    for (const char* key : {"reasoning_content", "reasoning", "thinking"})
      add(key, message.reasoning);
    add("tool_call_id", message.call_id);
    add("name", message.name);
    if (!message.calls.empty())
      members.emplace_back(text_value("tool_calls"), list_calls(message, items.size(), budget));
    items.push_back(Value::dict(std::move(members), budget));
  }
  return Value::sequence(jinja::Kind::kList, std::move(items), budget);
}

Value filled_in(const Value& tool, jinja::Budget& budget) {
  const auto name_of = [](const auto& member) { return member.first.text().view(); };
  Members members = tool.members();
  Value& function = std::ranges::find(members, "function", name_of)->second;
  Members parts = function.members();
  std::erase_if(parts, [](const auto& part) { return part.second.is(jinja::Kind::kNone); });
  const Value blank =
      object_from(R"({"description": "", "parameters": {"type": "object", "properties": {}}})", "");
  for (const auto& part : blank.members()) {
    if (std::ranges::count(parts, name_of(part), name_of) == 0) parts.push_back(part);
  }
  function = Value::dict(std::move(parts), budget);
  return Value::dict(std::move(members), budget);
}

Value list_tools(std::span<const Tool> tools, bool fills) {
  if (tools.empty()) return Value::none();
  jinja::Budget budget;
  jinja::Items items;
  for (const Tool& tool : tools) {
    const Value given = object_from(tool.json, "a tool");
    items.push_back(fills ? filled_in(given, budget) : given);
  }
  return Value::sequence(jinja::Kind::kList, std::move(items), budget);
}

}  // namespace

// An argument comes before the default that it replaces.
Members template_variables(const Conversation& conversation, const ChatTokens& tokens,
                           bool fills_tools) {
  Members variables;
  if (!conversation.template_arguments.empty()) {
    const Value given =
        jinja::read_json(conversation.template_arguments, "the text of the template's arguments");
    if (!given.is(jinja::Kind::kDict)) bad_input("the template's arguments are not a JSON object");
    variables = given.members();
  }
  for (const auto& variable : variables) {
    const std::string name(variable.first.text().view());
    if (name == "messages" || tokens.texts.contains(name)) {
      bad_input("'{}' cannot be a template's argument", name);
    }
  }
  const auto add = [&](std::string_view name, Value value) {
    variables.emplace_back(text_value(name), std::move(value));
  };
  add("messages", list_messages(conversation.messages));
  add("add_generation_prompt", Value::boolean(!conversation.continues));
  add("tools", list_tools(conversation.tools, fills_tools));
  add("documents", Value::none());
  if (conversation.enable_thinking)
    add("enable_thinking", Value::boolean(*conversation.enable_thinking));
  if (!conversation.reasoning_effort.empty())
    add("reasoning_effort", input_value(conversation.reasoning_effort));
  for (const auto& [name, text] : tokens.texts) {
    require_utf8(text, name);
    add(name, text_value(text));
  }
  return variables;
}

}  // namespace hearth
