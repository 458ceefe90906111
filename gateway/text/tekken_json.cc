#include "gateway/text/tekken_json.h"

#include <fmt/core.h>
#include <openssl/evp.h>

#include <algorithm>

#include "gateway/text/byte_alphabet.h"
#include "gateway/text/json_pipeline.h"
#include "gateway/text/json_tokens.h"

namespace hearth {
namespace {

std::string read_base64(const JsonField& field) {
  constexpr size_t kMaxDigits = 4096;  // Real tokens have about a hundred.
  const std::string& digits = field.text();
  if (digits.size() > kMaxDigits) field.reject("is too long for a token");
  std::string bytes(digits.size(), '\0');
  const int length = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                     reinterpret_cast<const unsigned char*>(digits.data()),
                                     static_cast<int>(digits.size()));
  const auto padding = std::ranges::count(digits, '=');
  if (length <= padding) field.reject("must be a token's bytes in base64");
  bytes.resize(length - padding);
  return bytes;
}

void read_control_tokens(const JsonField& listed, size_t count, TokenizerSpec& spec) {
  if (!listed.present()) listed.reject("is missing; add the model's tokenizer.json");
  std::vector<Token>& tokens = spec.vocabulary.tokens;
  for (size_t id = 0; id < count; ++id) {
    tokens.push_back({fmt::format("<SPECIAL_{}>", id), Token::Kind::kControl});
  }
  listed.for_each_item([&](const JsonField& entry) {
    tokens[read_token_id(entry["rank"], count)].text = entry["token_str"].text();
  });
  TokenId id = 0;
  for (const Token& token : tokens) spec.added.push_back({token.text, id++});
}

}  // namespace

TokenizerSpec read_tekken_json(const JsonField& root) {
  const JsonField config = root["config"];
  const JsonField vocab = root["vocab"];
  TokenizerSpec spec{.vocabulary = {.merges_by_score = true, .prefers_whole_words = true},
                     .splitting = {.rules = {{config["pattern"].text()}}}};
  const size_t controls = read_token_id(config["default_num_special_tokens"], token_id_limit(0));
  read_control_tokens(root["special_tokens"], controls, spec);
  // The file lists more tokens than the model has.
  const size_t size = read_token_id(config["default_vocab_size"], controls + vocab.size() + 1);
  if (size <= controls) vocab.reject("has no tokens");
  for (size_t rank = 0; controls + rank < size; ++rank) {
    spec.vocabulary.tokens.push_back(
        {to_byte_alphabet(read_base64(vocab.item(rank)["token_bytes"])), Token::Kind::kNormal,
         -static_cast<float>(rank)});
  }
  return spec;
}

}  // namespace hearth
