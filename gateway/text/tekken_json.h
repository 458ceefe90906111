#pragma once

#include "common/base/json_field.h"
#include "gateway/text/tokenizer_spec.h"

namespace hearth {

// Reads Mistral's tekken.json, which says nothing of BOS and EOS. One that does not list its
// special tokens is bad input.
TokenizerSpec read_tekken_json(const JsonField& root);

}  // namespace hearth
