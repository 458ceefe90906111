#pragma once

#include <string>
#include <variant>
#include <vector>

#include "gateway/chat/text_model.h"
#include "gateway/engine/limits.h"

namespace hearth {

struct Conversation {
  std::vector<ChatMessage> messages;  // The role "developer" means "system".
  std::string template_arguments;     // Empty, or a JSON object.
};

using Prompt = std::variant<std::string, std::vector<TokenId>, Conversation>;

// The size of its text.
size_t prompt_bytes(const Prompt& prompt);

// One that is empty or too long is bad input. A text that is far too long is not read to its end.
std::vector<TokenId> encode_prompt(Prompt prompt, const TextModel& text,
                                   const EngineLimits& limits);

// What a conversation with the same system messages and tools, and another question, would have for
// a prompt. Nothing for any other kind of prompt.
std::optional<Conversation> with_other_question(const Prompt& prompt);

// How many tokens `prompt` shares with that of such a conversation.
size_t count_system_tokens(std::span<const TokenId> prompt, Conversation other,
                           const TextModel& text);

}  // namespace hearth
