#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "gateway/text/merge_queue.h"
#include "gateway/text/tokenizer_spec.h"

namespace hearth {

// Byte-pair encoding of single words. No merge yields a control token. Immutable and thread-safe.
class Bpe {
  static constexpr TokenId kNone = -1;

  // One of a word's parts, in a linked list. It covers the bytes up to the next one's start.
  struct Symbol {
    TokenId id;
    uint32_t start;
    int32_t previous;
    int32_t next;
  };

 public:
  // Memory that one thread reuses from word to word.
  class Scratch {
    friend class Bpe;
    std::vector<Symbol> symbols_;
    MergeQueue queue_;
  };

  // `vocabulary.tokens` must outlive this. A merge of unknown tokens is bad input.
  explicit Bpe(const Vocabulary& vocabulary);

  // Appends to `out`. `word` is shorter than 2 GiB, and valid UTF-8 unless the alphabet is bytes.
  void encode(std::string_view word, Scratch& scratch, std::vector<TokenId>& out) const;

  // The byte that a token such as <0x0A> stands for.
  std::optional<char> fallback_byte(TokenId id) const;

 private:
  void index_tokens();
  void index_merges();
  void rank_by_score();

  TokenId find(std::string_view text) const;
  TokenId find_spelled(std::string_view text) const;  // Writes it in the alphabet first.
  bool may_emit(TokenId id) const;
  std::optional<Merge> find_merge(TokenId left, TokenId right, std::string_view text) const;

  void start_symbols(std::string_view word, std::vector<Symbol>& symbols) const;
  void merge_symbols(std::string_view word, Scratch& scratch) const;
  void encode_chunk(std::string_view word, Scratch& scratch, std::vector<TokenId>& out) const;
  void spell_missing(std::string_view character, bool follows_missing,
                     std::vector<TokenId>& out) const;

  const Vocabulary& vocabulary_;
  std::unordered_map<std::string_view, TokenId> ids_;
  std::array<TokenId, 256> byte_ids_{};
  std::unordered_map<uint64_t, Merge> merges_;  // By the pair of ids.
  std::vector<int32_t> score_ranks_;            // By id.
  bool marks_start_tokens_ = false;             // No token has a space mark after other text.
};

}  // namespace hearth
