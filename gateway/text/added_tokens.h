#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <unordered_map>

#include "common/base/function_ref.h"
#include "gateway/text/tokenizer_spec.h"

namespace hearth {

// Finds added tokens in text: the leftmost, and of those the longest. `split` is thread-safe.
class AddedTokens {
 public:
  // Replaces an earlier token with the same text. One that is not UTF-8 is never found.
  void insert(AddedToken token);

  // Visits the tokens and the non-empty runs between them, in order. A token that `accept` turns
  // down, given its id and its bytes in `text`, stays in its run.
  void split(std::string_view text, FunctionRef<bool(TokenId, std::string_view)> accept,
             FunctionRef<void(std::string_view)> on_run, FunctionRef<void(TokenId)> on_token) const;

 private:
  const AddedToken* longest_at_start(std::string_view text) const;

  // A trie whose root is node 0. An edge's key is its parent times 256, plus its byte.
  std::unordered_map<uint64_t, size_t> children_;
  std::unordered_map<size_t, AddedToken> token_at_node_;
  std::bitset<256> first_bytes_;
};

}  // namespace hearth
