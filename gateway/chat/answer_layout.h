#pragma once

#include <optional>
#include <string_view>

#include "gateway/chat/chat_format.h"
#include "gateway/chat/reasoning.h"
#include "gateway/text/tokenizer_spec.h"

// What a chat template tells of the way in which its model writes an answer.
namespace hearth {

// The tags that the template names, or puts around a message's reasoning; or else a pair among the
// control tokens, which would otherwise be erased. `source` is the text of the template.
std::optional<ReasoningTags> find_reasoning_tags(const ChatFormat& chat, std::string_view source,
                                                 const TokenizerSpec& spec);

// Whether the template writes a space between the generation prompt and an earlier answer.
bool puts_space_before_answers(const ChatFormat& chat);

}  // namespace hearth
