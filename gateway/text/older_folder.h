#pragma once

#include <filesystem>

#include "common/base/json_field.h"
#include "gateway/text/tokenizer_spec.h"

// Folders with no tokenizer.json, whose rules lie in the code of a class of transformers.
// `settings` is tokenizer_config.json. An unknown class is bad input.
namespace hearth {

TokenizerSpec read_vocab_and_merges(const std::filesystem::path& folder, const JsonField& settings);

TokenizerSpec read_sentencepiece_folder(const std::filesystem::path& folder,
                                        const JsonField& settings);

}  // namespace hearth
