#include "gateway/chat/chat_format.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "common/base/error.h"
#include "common/base/log.h"
#include "gateway/chat/jinja/call.h"
#include "gateway/chat/jinja/template.h"
#include "gateway/chat/template_variables.h"
#include "gateway/text/unicode.h"

namespace hearth {
namespace {

std::string fault_with_remedy(std::string_view fault) {
  return fmt::format(
      "the chat template cannot be rendered: {}; give another with --chat-template FILE, or use a "
      "raw prompt (--raw)",
      fault);
}

// A file that is no template at all, or one that wants content of another shape, renders too.
jinja::Text render_messages(const jinja::Template& source, const jinja::Members& variables,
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
    const Conversation trial{{{"user", "Hello"}}};
    render_messages(*template_, template_variables(trial, tokens_, false), trial.messages);
  } catch (const jinja::Rejection&) {  // NOLINT(bugprone-empty-catch)
    // It works, and wants another conversation.
  } catch (const Error& error) {
    fault_ = error.what();
  }
  Conversation trial = trial_with_tool();
  shows_tools_ = try_text(trial).find(trial.tools[0].name) != std::string::npos;
  trial.tools = {Tool::of("bare", std::nullopt, "", false)};
  fills_tools_ = shows_tools_ && try_text(trial).empty();
}

void ChatFormat::use_for_tools(std::string_view source) {
  for_tools_ = std::make_shared<const ChatFormat>(source, tokens_);
  shows_tools_ = for_tools_->shows_tools();
}

std::string ChatFormat::nearest_effort(const std::string& effort) const {
  constexpr auto kEfforts =
      std::to_array<std::string_view>({"minimal", "low", "medium", "high", "xhigh", "max"});
  const ptrdiff_t asked = std::ranges::find(kEfforts, effort) - kEfforts.begin();
  if (asked == std::ssize(kEfforts)) return effort;
  for (const int step : {0, 1, -1, 2, -2, 3, -3}) {
    if (asked + step < 0 || asked + step >= std::ssize(kEfforts)) continue;
    const Conversation trial{.messages = {{"user", "a"}},
                             .reasoning_effort = std::string(kEfforts[asked + step])};
    if (!try_text(trial).empty()) return trial.reasoning_effort;
  }
  return effort;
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

// A mark after the last message's text shows where to cut, whatever the template trims or adds.
jinja::Text ChatFormat::render(const Conversation& conversation) const {
  if (!conversation.continues) return render_whole(conversation);
  constexpr std::string_view kMark = "6180339887498948";
  Conversation marked = conversation;
  if (marked.messages.empty() || marked.messages.back().role != "assistant" ||
      !marked.messages.back().calls.empty())
    bad_input("only a last message that is the assistant's, with no tool calls, can be continued");
  marked.messages.back().content += kMark;
  const jinja::Text text = render_whole(marked);
  const size_t end = text.view().rfind(kMark);
  if (end == std::string_view::npos)
    bad_input("the chat template leaves out the message that is to be continued");
  return text.slice(0, end);
}

jinja::Text ChatFormat::render_whole(const Conversation& conversation) const {
  if (for_tools_ != nullptr && !conversation.tools.empty())
    return for_tools_->render_whole(conversation);
  if (!has_template()) {
    bad_input(
        "this model has no chat template; give one with --chat-template FILE, or use a raw prompt "
        "(--raw)");
  }
  if (template_ == nullptr) bad_input("{}", fault_with_remedy(fault_));
  check_messages(conversation.messages);
  const jinja::Members variables = template_variables(conversation, tokens_, fills_tools_);
  try {
    return render_messages(*template_, variables, conversation.messages);
  } catch (const jinja::Rejection& rejection) {
    bad_input("the chat template rejects the messages: {}", rejection.what());
  } catch (const Error& error) {
    bad_input("{}", fault_with_remedy(error.what()));
  }
}

std::vector<TokenId> ChatFormat::encode(const Tokenizer& tokenizer,
                                        const Conversation& conversation, size_t max_tokens) const {
  const jinja::Text text = render(conversation);
  std::vector<TokenId> ids = tokenizer.encode_parts(parts_by_origin(text), max_tokens);
  open_once(tokens_.opening, ids);
  return ids;
}

std::string ChatFormat::try_text(const Conversation& conversation) const {
  try {
    return std::string(render(conversation).view());
  } catch (const Error&) {
    return {};
  }
}

Conversation trial_with_tool() {
  return {
      .messages = {{"user", "a"}},
      .tools = {Tool::of(
          "trial_tool", "b",
          R"({"type": "object", "properties": {"trial_key": {"type": "string", "description": "c"}}, "required": ["trial_key"]})",
          false)}};
}

}  // namespace hearth
