#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gateway/text/tokenizer_spec.h"

namespace hearth {

// What `tokenizers` calls punctuation: Unicode's, and ASCII's symbols.
inline constexpr std::string_view kPunctuation = R"([\p{P}$+<=>^`|~])";

// The rules of a model's tokenizer.json, for files that only name them.
struct PreTokenizer {
  std::vector<std::string_view> names;  // The values of GGUF's tokenizer.ggml.pre.
  std::vector<std::string> patterns;
  bool nfc = false;
  bool prefers_whole_words = false;
  bool adds_bos = false;      // If the file does not say.
  bool marks_spaces = false;  // The vocabulary is in SentencePiece's alphabet, and not in bytes.

  void apply_to(TokenizerSpec& spec) const;
};

std::optional<PreTokenizer> find_pre_tokenizer(std::string_view name);

}  // namespace hearth
