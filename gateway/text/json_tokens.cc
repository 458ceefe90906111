#include "gateway/text/json_tokens.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "gateway/text/json_pipeline.h"

namespace hearth {
namespace {

Token& token_slot(std::vector<Token>& tokens, TokenId id) {
  tokens.resize(std::max<size_t>(tokens.size(), id + 1));
  return tokens[id];
}

}  // namespace

std::vector<Token> read_vocab(const JsonField& vocab, size_t id_limit) {
  std::vector<Token> tokens;
  vocab.for_each_member([&](const std::string& text, const JsonField& id) {
    Token& token = token_slot(tokens, read_token_id(id, id_limit));
    if (token.kind != Token::Kind::kUnused) id.reject("has the same id as another token");
    token = {text, Token::Kind::kNormal};
  });
  if (tokens.empty()) vocab.reject("has no tokens");
  return tokens;
}

void claim_id(const JsonField& origin, const std::string& text, TokenId id,
              std::vector<Token>& tokens) {
  Token& token = token_slot(tokens, id);
  if (token.kind == Token::Kind::kUnused) token = {text, Token::Kind::kLiteral};
  if (token.text != text) {
    origin.reject(fmt::format("gives '{:.40}' the id of '{:.40}'", text, token.text));
  }
}

AddedToken read_added_token(const JsonField& entry, TokenId id, std::vector<Token>& tokens) {
  const std::string text = entry["content"].text();
  const bool special = entry["special"].flag_or(false);
  claim_id(entry, text, id, tokens);
  if (special) tokens[id].kind = Token::Kind::kControl;
  return {.text = text,
          .id = id,
          .strips_left = entry["lstrip"].flag_or(false),
          .strips_right = entry["rstrip"].flag_or(false),
          .normalized = entry["normalized"].flag_or(!special),
          .single_word = entry["single_word"].flag_or(false)};
}

void read_added_tokens_decoder(const JsonField& decoder, size_t id_limit,
                               std::vector<Token>& tokens, AddedById& added) {
  decoder.for_each_member([&](const std::string& key, const JsonField& entry) {
    size_t id = id_limit;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, id).ptr != end || id >= id_limit) {
      entry.reject("is out of range for this vocabulary");
    }
    added[id] = read_added_token(entry, id, tokens);
  });
}

}  // namespace hearth
