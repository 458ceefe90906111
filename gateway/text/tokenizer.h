#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/error.h"

namespace hearth {

using TokenId = int32_t;

struct EncodeOptions {
  bool add_special = true;    // BOS and the like, as the model asks; never a second BOS.
  bool parse_special = true;  // Control tokens written in the text.
  size_t max_tokens = SIZE_MAX;
};

// Ends the encoding of a text as soon as it is seen to have more than `max_tokens`.
class TooManyTokens : public Error {
 public:
  TooManyTokens() : Error(ErrorCode::kBadInput, "the text has too many tokens") {}
};

struct PromptPart {
  std::string_view text;
  bool parse_special = false;
};

struct TokenizerSpec;

// Text to token ids and back. Immutable and thread-safe; copies share their tables.
class Tokenizer {
 public:
  // The ids in `spec` must be in range. Faulty merges and patterns are bad input.
  explicit Tokenizer(TokenizerSpec spec);

  // Invalid UTF-8 is bad input.
  std::vector<TokenId> encode(std::string_view text, EncodeOptions options = {}) const;

  // Encodes the parts as one text, and adds nothing. A control token counts only where it lies
  // wholly in parts that allow it.
  std::vector<TokenId> encode_parts(std::span<const PromptPart> parts,
                                    size_t max_tokens = SIZE_MAX) const;

  // The bytes that a token adds to the output, which may be part of a character. Empty for
  // control tokens other than reasoning tags, and for ids past the vocabulary, since embedding
  // tables are often padded. The view lives as long as the tokenizer.
  std::string_view piece(TokenId id) const;

  // As a prompt would write it. Empty for any other token. The view lives as long as the tokenizer.
  std::string_view control_name(TokenId id) const;

  // Whether `encode` puts a space before a text, which `decode` takes off again.
  bool adds_leading_space() const;

  // Valid UTF-8, without control tokens and without the spaces that `encode` puts before a text.
  // An id out of range is bad input.
  std::string decode(std::span<const TokenId> ids) const;

  size_t size() const;

  // Whether generation ends at this token.
  bool is_end(TokenId id) const;

 private:
  class Tables;
  std::shared_ptr<const Tables> tables_;
};

}  // namespace hearth
