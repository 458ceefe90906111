#pragma once

#include <string_view>

#include "gateway/chat/chat_format.h"
#include "gateway/text/tokenizer_spec.h"

namespace hearth {

// Files often list the markers between turns as ordinary added tokens, which a message could then
// forge, and often name only the end of a document as their end token. This makes control tokens
// of the markers that `chat` writes, and an end token of the one that closes an answer. `source`
// is the text of its template. What that names of `spec.possibly_added` becomes an added token.
void promote_turn_markers(const ChatFormat& chat, std::string_view source, TokenizerSpec& spec);

}  // namespace hearth
