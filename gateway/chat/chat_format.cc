#include "gateway/chat/chat_format.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/log.h"
#include "gateway/chat/jinja/call.h"
#include "gateway/chat/jinja/json.h"
#include "gateway/chat/jinja/template.h"
#include "gateway/text/unicode.h"

namespace hearth {
namespace {

using jinja::Members;
using jinja::Origin;
using jinja::Value;

std::string fault_with_remedy(std::string_view fault) {
  return fmt::format(
      "the chat template cannot be rendered: {}; give another with --chat-template FILE, or use a "
      "raw prompt (--raw)",
      fault);
}

Value text_value(std::string_view text, Origin origin = Origin::kTemplate) {
  return Value::string(jinja::Text(text, origin));
}

// A role is one of a few fixed words, of which some templates make a token: '<|' + role + '|>'.
Value list_messages(std::span<const ChatMessage> messages) {
  jinja::Budget budget;
  jinja::Items items;
  for (const ChatMessage& message : messages) {
    Members members = {{text_value("role"), text_value(message.role)},
                       {text_value("content"), text_value(message.content, Origin::kInput)}};
    for (const char* key : {"reasoning_content", "reasoning", "thinking"}) {
      if (message.reasoning.empty()) break;
      members.emplace_back(text_value(key), text_value(message.reasoning, Origin::kInput));
    }
    items.push_back(Value::dict(std::move(members), budget));
  }
  return Value::sequence(jinja::Kind::kList, std::move(items), budget);
}

// Those that transformers gives. An argument comes before the default that it replaces.
Members template_variables(std::span<const ChatMessage> messages, std::string_view arguments,
                           const ChatTokens& tokens) {
  Members variables;
  if (!arguments.empty()) {
    const Value given = jinja::read_json(arguments, "the text of the template's arguments");
    if (!given.is(jinja::Kind::kDict)) bad_input("the template's arguments are not a JSON object");
    variables = given.members();
  }
  for (const auto& variable : variables) {
    const std::string name(variable.first.text().view());
    if (name == "messages" || tokens.texts.contains(name)) {
      bad_input("'{}' cannot be a template's argument", name);
    }
  }
  variables.insert(variables.end(), {{text_value("messages"), list_messages(messages)},
                                     {text_value("add_generation_prompt"), Value::boolean(true)},
                                     {text_value("tools"), Value::none()},
                                     {text_value("documents"), Value::none()}});
  for (const auto& [name, text] : tokens.texts) {
    require_utf8(text, name);
    variables.emplace_back(text_value(name), text_value(text));
  }
  return variables;
}

// A file that is no template at all, or one that wants content of another shape, renders too.
jinja::Text render_messages(const jinja::Template& source, const Members& variables,
                            std::span<const ChatMessage> messages) {
  jinja::Text text = source.render(variables);
  const auto is_question = [](const ChatMessage& message) {
    return message.role == "user" && !trim_left(message.content).empty();
  };
  if (text.input_ranges().empty() && std::ranges::any_of(messages, is_question)) {
    bad_input("it leaves out the messages");
  }
  return text;
}

std::vector<PromptPart> parts_by_origin(const jinja::Text& text) {
  std::vector<PromptPart> parts;
  size_t done = 0;
  for (const jinja::Text::Range& range : text.input_ranges()) {
    parts.push_back({text.view().substr(done, range.begin - done), true});
    parts.push_back({text.view().substr(range.begin, range.end - range.begin), false});
    done = range.end;
  }
  parts.push_back({text.view().substr(done), true});
  return parts;
}

// Some templates write the BOS, and others leave it to the tokenizer.
void open_once(std::span<const TokenId> opening, std::vector<TokenId>& ids) {
  if (opening.empty()) return;
  auto body = ids.begin();
  while (std::mismatch(opening.begin(), opening.end(), body, ids.end()).first == opening.end()) {
    body += std::ssize(opening);
  }
  ids.erase(ids.begin(), body);
  ids.insert(ids.begin(), opening.begin(), opening.end());
}

}  // namespace

ChatFormat::ChatFormat(std::string_view source, ChatTokens tokens) : tokens_(std::move(tokens)) {
  // Templates tend to drop a message whose role they do not know.
  for (const std::string_view role : {"developer", "function", "ipython"}) {
    if (source.find(fmt::format("'{}'", role)) != std::string_view::npos ||
        source.find(fmt::format("\"{}\"", role)) != std::string_view::npos) {
      roles_.push_back(role);
    }
  }
  try {
    template_ = std::make_shared<jinja::Template>(source);
    const std::vector<ChatMessage> trial = {{"user", "Hello"}};
    render_messages(*template_, template_variables(trial, {}, tokens_), trial);
  } catch (const jinja::Rejection&) {  // NOLINT(bugprone-empty-catch)
    // It works, and wants another conversation.
  } catch (const Error& error) {
    fault_ = error.what();
  }
}

void ChatFormat::warn_of_fault() const {
  if (!fault_.empty()) log::warn("{}", fault_with_remedy(fault_));
}

void ChatFormat::check_messages(std::span<const ChatMessage> messages) const {
  if (messages.empty()) bad_input("a chat needs at least one message");
  for (size_t index = 0; index < messages.size(); ++index) {
    if (std::ranges::find(roles_, messages[index].role) == roles_.end()) {
      bad_input("messages[{}] has the role '{:.40}'; use one of {}", index,
                printable(messages[index].role), fmt::join(roles_, ", "));
    }
    require_utf8(messages[index].content, fmt::format("messages[{}]", index));
  }
}

jinja::Text ChatFormat::render(std::span<const ChatMessage> messages,
                               std::string_view arguments) const {
  if (!has_template()) {
    bad_input(
        "this model has no chat template; give one with --chat-template FILE, or use a raw prompt "
        "(--raw)");
  }
  if (template_ == nullptr) bad_input("{}", fault_with_remedy(fault_));
  check_messages(messages);
  const Members variables = template_variables(messages, arguments, tokens_);
  try {
    return render_messages(*template_, variables, messages);
  } catch (const jinja::Rejection& rejection) {
    bad_input("the chat template rejects the messages: {}", rejection.what());
  } catch (const Error& error) {
    bad_input("{}", fault_with_remedy(error.what()));
  }
}

std::vector<TokenId> ChatFormat::encode(const Tokenizer& tokenizer,
                                        std::span<const ChatMessage> messages,
                                        std::string_view arguments, size_t max_tokens) const {
  const jinja::Text text = render(messages, arguments);
  std::vector<TokenId> ids = tokenizer.encode_parts(parts_by_origin(text), max_tokens);
  open_once(tokens_.opening, ids);
  return ids;
}

std::string ChatFormat::try_text(std::span<const ChatMessage> messages,
                                 std::string_view arguments) const {
  try {
    return std::string(render(messages, arguments).view());
  } catch (const Error&) {
    return {};
  }
}

}  // namespace hearth
