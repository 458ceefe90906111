#pragma once

#include "common/base/json_field.h"
#include "gateway/text/tokenizer_spec.h"

namespace hearth {

// Reads a tokenizer.json. `more_added` is tokenizer_config.json's `added_tokens_decoder`, which
// extends and overrides its added tokens. What is unsupported or out of range is bad input.
TokenizerSpec read_tokenizer_json(const JsonField& root, const JsonField& more_added);

}  // namespace hearth
