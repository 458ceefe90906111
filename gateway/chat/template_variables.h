#pragma once

#include "gateway/chat/chat_format.h"
#include "gateway/chat/jinja/value.h"

namespace hearth {

// Those that transformers gives a chat template. What came from a request is marked as input. With
// `fills_tools`, a tool gets an empty description and parameters if it has none.
jinja::Members template_variables(const Conversation& conversation, const ChatTokens& tokens,
                                  bool fills_tools);

}  // namespace hearth
