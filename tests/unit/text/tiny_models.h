#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/model/gguf.h"
#include "gateway/chat/text_model.h"

namespace hearth {

using Ids = std::vector<TokenId>;
using Texts = std::vector<std::string>;

inline constexpr EncodeOptions kPlainText = {.add_special = false, .parse_special = false};

// Ids 0 to 2 are <unk>, <s> and </s>, and byte N is 3 + N. From 259 come `words`, best first.
Gguf sentencepiece_gguf(const Texts& words);

// Byte N is id N, and <|im_start|>, <|im_end|> and <|endoftext|> follow. From 259 come the results
// of `merges`.
Gguf byte_level_gguf(const std::string& pre_tokenizer, const Texts& merges);

// A Hugging Face folder. The members hold JSON, except `vocab` and `files`.
struct TinyFolder {
  Texts vocab;  // By id.
  std::string merges = "[]";
  std::string model_options = R"("type": "BPE")";
  std::string added_tokens = "[]";
  std::string normalizer = "null";
  std::string pre_tokenizer = "null";
  std::string post_processor = "null";
  std::string decoder = "null";
  std::map<std::string, std::string> files;  // By name; may replace tokenizer.json.

  TextModel load() const;
};

// Byte N is id N, and `words` follow. It splits as GPT-2 does.
TinyFolder byte_level_folder(const Texts& words = {});

// As Llama 2, with the ids of `sentencepiece_gguf({"▁a", "ab", "▁", "a", "b"})`.
TinyFolder sentencepiece_folder();

// The pieces of the tokens that `text` encodes to.
Texts pieces_of(const Tokenizer& tokenizer, std::string_view text);

}  // namespace hearth
