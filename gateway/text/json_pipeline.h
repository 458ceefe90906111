#pragma once

#include "common/base/json_field.h"
#include "gateway/text/tokenizer_spec.h"

namespace hearth {

// Reads the steps around a tokenizer.json's model: normalizer, pre-tokenizer, post-processor and
// decoder. They also settle the alphabet. `spec` must hold its tokens already.
void read_json_pipeline(const JsonField& root, TokenizerSpec& spec);

// An id below `limit`. Anything else is bad input.
TokenId read_token_id(const JsonField& field, size_t limit);

}  // namespace hearth
