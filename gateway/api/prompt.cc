#include "gateway/api/prompt.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "common/base/digest.h"

namespace hearth {
namespace {

std::vector<TokenId> encode_up_to(Prompt prompt, const TextModel& text, size_t max_tokens) {
  if (auto* tokens = std::get_if<std::vector<TokenId>>(&prompt)) return std::move(*tokens);
  if (const auto* words = std::get_if<std::string>(&prompt)) {
    if (words->empty()) bad_input("the prompt is empty");
    return text.tokenizer.encode(*words, {.max_tokens = max_tokens});
  }
  if (const auto* infill = std::get_if<Infill>(&prompt)) {
    if (!text.infill)
      bad_input("this model has no tokens to fill in the middle, so it takes no suffix");
    return text.infill->encode(text.tokenizer, *infill, max_tokens);
  }
  return text.chat.encode(text.tokenizer, std::get<Conversation>(prompt), max_tokens);
}

// Mistral's templates take no other than nine letters and digits.
void shorten_id(std::string& id) {
  constexpr size_t kLength = 9;
  const bool is_plain =
      std::ranges::all_of(id, [](unsigned char c) { return std::isalnum(c) != 0; });
  if (id.size() != kLength || !is_plain) id = Digest().add(id).finish().substr(0, kLength);
}

void tell_of_tools(std::span<const Tool> tools, std::vector<ChatMessage>& messages) {
  std::string note =
      R"(Answer with a call of one of these functions, as {"name": ..., "arguments": {...}}:)";
  for (const Tool& tool : tools) note += "\n" + tool.json;
  const auto question =
      std::ranges::find(messages.rbegin(), messages.rend(), "user", &ChatMessage::role);
  if (question != messages.rend()) question->content.insert(0, note + "\n\n");
}

}  // namespace

void adapt_to_template(Conversation& conversation, std::span<const Tool> required,
                       const TextModel& text) {
  const bool has_short_ids =
      text.call_syntax != nullptr && text.call_syntax->name.starts_with("Mistral");
  for (ChatMessage& message : conversation.messages) {
    if (message.role == "developer") message.role = "system";
    if (has_short_ids && message.role == "tool") shorten_id(message.call_id);
    for (ToolCall& call : message.calls) {
      if (has_short_ids) shorten_id(call.id);
    }
    // gpt-oss may write both before a call, and its template takes only one.
    if (text.has_channels && !message.calls.empty() && !message.reasoning.empty() &&
        !message.content.empty())
      message.reasoning += "\n\n" + std::exchange(message.content, {});
  }
  if (!required.empty() && !text.chat.shows_tools()) tell_of_tools(required, conversation.messages);
  if (conversation.reasoning_effort == "none") {
    conversation.enable_thinking = conversation.enable_thinking.value_or(false);
    conversation.reasoning_effort = text.has_channels ? "low" : "";
  } else if (!conversation.reasoning_effort.empty()) {
    conversation.reasoning_effort = text.chat.nearest_effort(conversation.reasoning_effort);
  }
}

size_t prompt_bytes(const Prompt& prompt) {
  if (const auto* infill = std::get_if<Infill>(&prompt))
    return infill->prefix.size() + infill->suffix.size();
  if (const auto* words = std::get_if<std::string>(&prompt)) return words->size();
  const auto* conversation = std::get_if<Conversation>(&prompt);
  if (conversation == nullptr) return 0;
  size_t bytes = conversation->template_arguments.size();
  for (const ChatMessage& message : conversation->messages) {
    bytes += sizeof(message) + message.content.size() + message.reasoning.size();
    for (const ToolCall& call : message.calls) bytes += call.arguments.size();
  }
  for (const Tool& tool : conversation->tools) bytes += tool.json.size();
  return bytes;
}

std::optional<Conversation> with_other_question(const Prompt& prompt) {
  const auto* conversation = std::get_if<Conversation>(&prompt);
  if (conversation == nullptr) return std::nullopt;
  Conversation other{{},
                     conversation->template_arguments,
                     conversation->tools,
                     conversation->enable_thinking,
                     conversation->reasoning_effort};
  for (const ChatMessage& message : conversation->messages) {
    if (message.role != "system") break;
    other.messages.push_back(message);
  }
  other.messages.push_back({"user", "?"});
  return other;
}

std::vector<TokenId> encode_whole(Prompt prompt, const TextModel& text) {
  return encode_up_to(std::move(prompt), text, SIZE_MAX);
}

size_t count_system_tokens(std::span<const TokenId> prompt, Conversation other,
                           const TextModel& text) {
  try {
    const std::vector<TokenId> tokens = encode_whole(std::move(other), text);
    return std::ranges::mismatch(prompt, tokens).in1 - prompt.begin();
  } catch (const Error&) {
    return 0;  // The template wants another conversation, and the count only saves time.
  }
}

std::vector<TokenId> encode_prompt(Prompt prompt, const TextModel& text,
                                   const EngineLimits& limits) {
  // A client that is told the exact length knows how much to trim, and this much more costs little.
  constexpr size_t kCountedExcess = 16384;
  const size_t max_tokens = limits.context + kCountedExcess;
  try {
    std::vector<TokenId> tokens = encode_up_to(std::move(prompt), text, max_tokens);
    check_prompt(tokens, limits);
    return tokens;
  } catch (const TooManyTokens&) {
    refuse_long_prompt(fmt::format("over {}", max_tokens), limits);
  }
}

}  // namespace hearth
