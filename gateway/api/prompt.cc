#include "gateway/api/prompt.h"

#include <algorithm>
#include <utility>

namespace hearth {
namespace {

std::vector<TokenId> encode_up_to(Prompt prompt, const TextModel& text, size_t max_tokens) {
  if (auto* tokens = std::get_if<std::vector<TokenId>>(&prompt)) return std::move(*tokens);
  if (const auto* words = std::get_if<std::string>(&prompt)) {
    if (words->empty()) bad_input("the prompt is empty");
    return text.tokenizer.encode(*words, {.max_tokens = max_tokens});
  }
  auto& [messages, arguments] = std::get<Conversation>(prompt);
  for (ChatMessage& message : messages) {
    if (message.role == "developer") message.role = "system";
  }
  return text.chat.encode(text.tokenizer, messages, arguments, max_tokens);
}

}  // namespace

size_t prompt_bytes(const Prompt& prompt) {
  if (const auto* words = std::get_if<std::string>(&prompt)) return words->size();
  const auto* conversation = std::get_if<Conversation>(&prompt);
  if (conversation == nullptr) return 0;
  size_t bytes = conversation->template_arguments.size();
  for (const ChatMessage& message : conversation->messages) {
    bytes += sizeof(message) + message.content.size();
  }
  return bytes;
}

std::optional<Conversation> with_other_question(const Prompt& prompt) {
  const auto* conversation = std::get_if<Conversation>(&prompt);
  if (conversation == nullptr) return std::nullopt;
  Conversation other{.template_arguments = conversation->template_arguments};
  for (const ChatMessage& message : conversation->messages) {
    if (message.role != "system" && message.role != "developer") break;
    other.messages.push_back(message);
  }
  other.messages.push_back({"user", "?"});
  return other;
}

size_t count_system_tokens(std::span<const TokenId> prompt, Conversation other,
                           const TextModel& text) {
  try {
    const std::vector<TokenId> tokens = encode_up_to(std::move(other), text, SIZE_MAX);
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
