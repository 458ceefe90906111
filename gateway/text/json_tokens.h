#pragma once

#include <map>
#include <vector>

#include "common/base/json_field.h"
#include "gateway/text/tokenizer_spec.h"

// Tokens as Hugging Face's JSON files list them. What is out of range or in conflict is bad input.
namespace hearth {

using AddedById = std::map<TokenId, AddedToken>;

// Ids may leave holes, but must not size the tables far beyond the `listed` tokens.
constexpr size_t token_id_limit(size_t listed) { return listed + (size_t{1} << 16); }

// `vocab` maps each token's text to its id.
std::vector<Token> read_vocab(const JsonField& vocab, size_t id_limit);

// Gives `text` this id, unless it has it already. `origin` is for the error.
void claim_id(const JsonField& origin, const std::string& text, TokenId id,
              std::vector<Token>& tokens);

// `entry` is an object with the token's `content` and its flags.
AddedToken read_added_token(const JsonField& entry, TokenId id, std::vector<Token>& tokens);

// tokenizer_config.json's `added_tokens_decoder`. Its entries replace those in `added`.
void read_added_tokens_decoder(const JsonField& decoder, size_t id_limit,
                               std::vector<Token>& tokens, AddedById& added);

}  // namespace hearth
