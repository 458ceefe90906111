#include "gateway/text/end_tokens.h"

#include <algorithm>
#include <array>
#include <span>

namespace hearth {
namespace {

constexpr auto kUsualEnds = std::to_array<std::string_view>(
    {"<end_of_turn>", "<end_of_utterance>", "<|end|>", "<|endoftext|>", "<|end_of_text|>",
     "<|eom_id|>", "<|eot|>", "<|eot_id|>", "<turn|>", "<|tool_response>",
     "<｜end▁of▁sentence｜>"});
constexpr auto kFileEnds = std::to_array<std::string_view>(
    {"<|fim_pad|>", "<fim_pad>", "<fim-pad>", "<|fim_repo|>", "<fim-repo>", "<|repo_name|>",
     "<repo_name>", "<reponame>", "<|file_sep|>", "<file_sep>", "<|file_separator|>",
     "<|plamo:file_separator|>"});

// These count only as control tokens, since a text may hold them: to Gemma, </s> is HTML.
constexpr auto kAmbiguousEnds =
    std::to_array<std::string_view>({"</s>", "<eos>", "<EOT>", "[EOS]", "[EOT]"});
constexpr auto kAmbiguousFileEnds = std::to_array<std::string_view>({"<PAD>", "[PAD]", "<REPO>"});

bool is_among(std::span<const std::string_view> texts, const Token& token) {
  return std::ranges::find(texts, token.text) != texts.end();
}

}  // namespace

void add_usual_ends(TokenizerSpec& spec) {
  TokenId id = 0;
  for (Token& token : spec.vocabulary.tokens) {
    if ((token.is_added() && is_among(kUsualEnds, token)) ||
        (token.kind == Token::Kind::kControl && is_among(kAmbiguousEnds, token))) {
      token.kind = Token::Kind::kControl;
      spec.ends.push_back(id);
    }
    ++id;
  }
}

void add_file_ends(TokenizerSpec& spec) {
  TokenId id = 0;
  for (const Token& token : spec.vocabulary.tokens) {
    if (is_among(kFileEnds, token) ||
        (token.kind == Token::Kind::kControl && is_among(kAmbiguousFileEnds, token))) {
      spec.ends.push_back(id);
    }
    ++id;
  }
}

}  // namespace hearth
