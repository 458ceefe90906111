#include "gateway/text/added_tokens.h"

#include <utility>

#include "gateway/text/unicode.h"

namespace hearth {

void AddedTokens::insert(AddedToken token) {
  if (token.text.empty() || find_invalid_utf8(token.text)) return;
  first_bytes_.set(static_cast<uint8_t>(token.text[0]));
  size_t node = 0;
  for (const uint8_t byte : token.text) {
    node = children_.try_emplace(node * 256 + byte, children_.size() + 1).first->second;
  }
  token_at_node_[node] = std::move(token);
}

const AddedToken* AddedTokens::longest_at_start(std::string_view text) const {
  if (!first_bytes_[static_cast<uint8_t>(text[0])]) return nullptr;
  const AddedToken* longest = nullptr;
  size_t node = 0;
  for (const uint8_t byte : text) {
    const auto child = children_.find(node * 256 + byte);
    if (child == children_.end()) break;
    node = child->second;
    const auto token = token_at_node_.find(node);
    if (token != token_at_node_.end()) longest = &token->second;
  }
  return longest;
}

void AddedTokens::split(std::string_view text, FunctionRef<bool(TokenId, std::string_view)> accept,
                        FunctionRef<void(std::string_view)> on_run,
                        FunctionRef<void(TokenId)> on_token) const {
  const std::string_view whole = text;
  const auto counts = [&](const AddedToken& token, size_t at) {
    const size_t begin = whole.size() - text.size() + at;
    const bool in_word =
        token.single_word && (ends_with_word(whole.substr(0, begin)) ||
                              starts_with_word(text.substr(at + token.text.size())));
    return !in_word && accept(token.id, text.substr(at, token.text.size()));
  };
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token = longest_at_start(text.substr(at));
    if (token == nullptr || !counts(*token, at)) {
      at += token == nullptr ? 1 : token->text.size();
      continue;
    }
    const std::string_view before = text.substr(0, at);
    const std::string_view run = token->strips_left ? trim_right(before) : before;
    if (!run.empty()) on_run(run);
    on_token(token->id);
    text.remove_prefix(at + token->text.size());
    if (token->strips_right) text = trim_left(text);
    at = 0;
  }
  if (!text.empty()) on_run(text);
}

}  // namespace hearth
