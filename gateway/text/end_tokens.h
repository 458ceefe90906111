#pragma once

#include "gateway/text/tokenizer_spec.h"

// End tokens that files leave out of their settings, and that are known by their text.
namespace hearth {

// Those that a folder would list. GGUF has no such list, so converters keep only the first.
void add_usual_ends(TokenizerSpec& spec);

// Those with which a code model leaves the file that it was asked to continue.
void add_file_ends(TokenizerSpec& spec);

}  // namespace hearth
