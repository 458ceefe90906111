#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gateway/text/tokenizer.h"

// What the file readers produce and a Tokenizer is built from. All are plain values.
namespace hearth {

// U+2581, which SentencePiece writes for a space.
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

inline constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

struct Token {
  enum class Kind {
    kUnused,   // Padding, or a hole among the ids.
    kNormal,   // Written in the vocabulary's alphabet.
    kLiteral,  // Written as the text that it stands for.
    kControl,
  };
  std::string text;
  Kind kind = Kind::kUnused;
  float score = 0;

  bool is_added() const { return kind == Kind::kLiteral || kind == Kind::kControl; }
};

// SentencePiece and GGUF number them from 1: normal, unknown, control, user-defined, unused, byte.
inline std::optional<Token::Kind> kind_of_piece_type(int64_t type) {
  using Kind = Token::Kind;
  constexpr std::array kKinds = {Kind::kNormal,  Kind::kControl, Kind::kControl,
                                 Kind::kLiteral, Kind::kUnused,  Kind::kNormal};
  if (type < 1 || type > std::ssize(kKinds)) return std::nullopt;
  return kKinds[type - 1];
}

// A token that is found in the text before the text is split into words.
struct AddedToken {
  std::string text;
  TokenId id = 0;
  bool strips_left = false;  // Takes the white space on that side with it.
  bool strips_right = false;
  bool normalized = false;   // Sought in the normalized text, and not in the original.
  bool verbatim = false;     // `text` is sought there as it is, without being normalized itself.
  bool single_word = false;  // Not found next to a letter, a digit or an underscore.
};

struct Vocabulary {
  enum class Alphabet {
    kBytes,       // Byte-level BPE: one printable character stands for each byte.
    kCharacters,  // SentencePiece: Unicode characters, with kSpaceMark for a space.
  };
  Alphabet alphabet = Alphabet::kBytes;
  std::vector<Token> tokens;  // By id.

  // Pairs that may join, best first. With `merges_by_score`, any two neighbours that spell a
  // token may join, the highest score first.
  std::vector<std::pair<std::string, std::string>> merges;
  bool merges_by_score = false;
  bool prefers_whole_words = false;  // A word that is a token skips the merges.

  // A character with no token becomes <0xNN> tokens, or else `unknown`, or else nothing.
  bool byte_fallback = false;
  std::optional<TokenId> unknown;
  bool fuses_unknown = false;
};

struct SplitRule {
  enum class Cut { kAroundMatch, kBeforeMatch, kAfterMatch, kKeepOnlyMatch, kDropMatch };
  std::string pattern;
  Cut cut = Cut::kAroundMatch;
};

// Applies to each run of text between added tokens, in the order of its members.
struct Normalization {
  bool nfc = false;
  bool nfkc = false;
  bool lowercase = false;
  bool prepends_mark = false;
  bool marks_spaces = false;
};

// Applies after normalization. Each rule splits the pieces that the one before it left.
struct Splitting {
  enum class LeadingSpace { kNever, kFirstRun, kEveryRun };
  bool marks_spaces = false;
  LeadingSpace leading_space = LeadingSpace::kNever;  // Added only to a run that has none.
  std::vector<SplitRule> rules;
  size_t early_rules = 0;  // So many of `rules` go first, and each of their pieces counts as a run.
  std::vector<SplitRule> byte_rules;  // These come last, and see the text in the byte alphabet.
};

struct TokenizerSpec {
  Vocabulary vocabulary;
  std::vector<AddedToken> added;
  std::vector<AddedToken> possibly_added;  // Other tokens, which a converter may have mistyped.
  Normalization normalization;
  Splitting splitting;
  std::vector<TokenId> prefix;  // What `add_special` puts around a text.
  std::vector<TokenId> suffix;
  std::vector<TokenId> ends;
  std::vector<TokenId> shown;  // These add their text to the output even as control tokens.
};

struct TextSpec {
  TokenizerSpec tokenizer;
  std::optional<std::string> chat_template;
  std::map<std::string, std::string> special_texts;  // By a name such as "bos_token".
  std::string tool_template;  // Some models have another for conversations with tools.
};

// The two halves of "left right", as files write a merge. Nothing if it has another form.
inline std::optional<std::pair<std::string, std::string>> split_merge(std::string_view merge) {
  const size_t space = merge.find(' ');
  if (space == std::string_view::npos || space != merge.rfind(' ')) return std::nullopt;
  return std::pair(std::string(merge.substr(0, space)), std::string(merge.substr(space + 1)));
}

}  // namespace hearth
