#pragma once

#include <string>
#include <variant>
#include <vector>

#include "gateway/chat/text_model.h"
#include "gateway/engine/limits.h"

namespace hearth {

using Prompt = std::variant<std::string, std::vector<TokenId>, Conversation, Infill>;

// Adapts what clients send to what this model's template takes. The role "developer" becomes
// "system". If a call of one of `required` must be the answer, a model whose template shows no
// tools is told of them.
void adapt_to_template(Conversation& conversation, std::span<const Tool> required,
                       const TextModel& text);

// The size of its text.
size_t prompt_bytes(const Prompt& prompt);

// One that is empty or too long is bad input. A text that is far too long is not read to its end.
std::vector<TokenId> encode_prompt(Prompt prompt, const TextModel& text,
                                   const EngineLimits& limits);

// With no check of its length.
std::vector<TokenId> encode_whole(Prompt prompt, const TextModel& text);

// What a conversation with the same system messages and tools, and another question, would have for
// a prompt. Nothing for any other kind of prompt.
std::optional<Conversation> with_other_question(const Prompt& prompt);

// How many tokens `prompt` shares with that of such a conversation.
size_t count_system_tokens(std::span<const TokenId> prompt, Conversation other,
                           const TextModel& text);

}  // namespace hearth
