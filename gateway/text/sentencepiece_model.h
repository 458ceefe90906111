#pragma once

#include <filesystem>

#include "gateway/text/tokenizer_spec.h"

namespace hearth {

// Reads a tokenizer.model, which says nothing of BOS and EOS. Any but a BPE model is bad input. Of
// its normalization only the marking of spaces applies, as transformers and llama.cpp have it.
TokenizerSpec read_sentencepiece_model(const std::filesystem::path& path);

}  // namespace hearth
