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

}  // namespace hearth
