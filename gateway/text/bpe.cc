#include "gateway/text/bpe.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>
#include <string>

#include "common/base/error.h"
#include "common/base/utf8.h"
#include "gateway/text/byte_alphabet.h"

namespace hearth {
namespace {

uint64_t pair_key(TokenId left, TokenId right) {
  return uint64_t{static_cast<uint32_t>(left)} << 32 | static_cast<uint32_t>(right);
}

// The length of the space marks that start `text`, plus what follows up to the next mark.
size_t first_word_length(std::string_view text) {
  size_t marks = 0;
  while (text.substr(marks).starts_with(kSpaceMark)) marks += kSpaceMark.size();
  return std::min(text.find(kSpaceMark, marks), text.size());
}

}  // namespace

Bpe::Bpe(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {
  index_tokens();
  if (vocabulary.merges_by_score) {
    rank_by_score();
  } else {
    index_merges();
  }
}

void Bpe::index_tokens() {
  const std::vector<Token>& tokens = vocabulary_.tokens;
  ids_.reserve(tokens.size());
  for (size_t id = 0; id < tokens.size(); ++id) {
    if (tokens[id].kind == Token::Kind::kUnused) continue;
    const auto entry = ids_.try_emplace(tokens[id].text, id).first;
    if (tokens[id].kind == Token::Kind::kNormal) entry->second = id;
  }
  const bool byte_level = vocabulary_.alphabet == Vocabulary::Alphabet::kBytes;
  for (int byte = 0; byte < 256; ++byte) {
    byte_ids_[byte] = find(byte_level ? to_byte_alphabet(std::string(1, static_cast<char>(byte)))
                                      : fmt::format("<0x{:02X}>", byte));
  }
  marks_start_tokens_ = !byte_level && find(kSpaceMark) != kNone &&
                        std::ranges::all_of(tokens, [](const Token& token) {
                          return token.kind == Token::Kind::kControl ||
                                 first_word_length(token.text) == token.text.size();
                        });
}

void Bpe::index_merges() {
  merges_.reserve(vocabulary_.merges.size());
  int32_t rank = 0;
  for (const auto& [left, right] : vocabulary_.merges) {
    const TokenId left_id = find(left);
    const TokenId right_id = find(right);
    const TokenId result = find(left + right);
    if (left_id == kNone || right_id == kNone || result == kNone) {
      bad_input("the merge of '{:.40}' and '{:.40}' needs a token that the vocabulary lacks", left,
                right);
    }
    if (may_emit(result)) merges_[pair_key(left_id, right_id)] = {rank++, result};
  }
}

// Equal scores share a rank, so that the leftmost pair wins.
void Bpe::rank_by_score() {
  std::vector<float> scores;
  for (const Token& token : vocabulary_.tokens) {
    if (std::isnan(token.score)) bad_input("the score of the token '{:.40}' is NaN", token.text);
    scores.push_back(token.score);
  }
  std::ranges::sort(scores, std::greater());
  for (const Token& token : vocabulary_.tokens) {
    score_ranks_.push_back(std::ranges::lower_bound(scores, token.score, std::greater()) -
                           scores.begin());
  }
}

TokenId Bpe::find(std::string_view text) const {
  const auto found = ids_.find(text);
  return found == ids_.end() ? kNone : found->second;
}

TokenId Bpe::find_spelled(std::string_view text) const {
  const bool byte_level = vocabulary_.alphabet == Vocabulary::Alphabet::kBytes;
  return byte_level ? find(to_byte_alphabet(text)) : find(text);
}

bool Bpe::may_emit(TokenId id) const {
  return id != kNone && vocabulary_.tokens[id].kind != Token::Kind::kControl && !fallback_byte(id);
}

std::optional<char> Bpe::fallback_byte(TokenId id) const {
  const std::string& text = vocabulary_.tokens[id].text;
  if (!vocabulary_.byte_fallback || text.size() != 6 || !text.starts_with("<0x")) return {};
  uint8_t byte = 0;
  std::from_chars(&text[3], &text[5], byte, 16);
  if (byte_ids_[byte] != id) return {};
  return static_cast<char>(byte);
}

std::optional<Merge> Bpe::find_merge(TokenId left, TokenId right, std::string_view text) const {
  if (vocabulary_.merges_by_score) {
    const TokenId id = find_spelled(text);
    if (!may_emit(id)) return std::nullopt;
    return Merge{score_ranks_[id], id};
  }
  const auto found = merges_.find(pair_key(left, right));
  if (found == merges_.end()) return std::nullopt;
  return found->second;
}

// Ends the list with a symbol that only marks the word's end.
void Bpe::start_symbols(std::string_view word, std::vector<Symbol>& symbols) const {
  symbols.clear();
  symbols.reserve(word.size() + 1);
  const auto append = [&symbols](TokenId id, size_t start) {
    const auto index = static_cast<int32_t>(symbols.size());
    symbols.push_back({id, static_cast<uint32_t>(start), index - 1, index + 1});
  };
  const bool byte_level = vocabulary_.alphabet == Vocabulary::Alphabet::kBytes;
  for (size_t at = 0; at < word.size();) {
    const size_t length = byte_level ? 1 : utf8_prefix(word.substr(at)).bytes;
    const TokenId id =
        byte_level ? byte_ids_[static_cast<uint8_t>(word[at])] : find(word.substr(at, length));
    // What cannot be spelled leaves before the merges, so that its neighbours can join.
    if (id != kNone || vocabulary_.byte_fallback || vocabulary_.unknown) append(id, at);
    at += length;
  }
  append(kNone, word.size());
}

void Bpe::merge_symbols(std::string_view word, Scratch& scratch) const {
  std::vector<Symbol>& symbols = scratch.symbols_;
  MergeQueue& queue = scratch.queue_;
  queue.start(symbols.size());
  const auto last = static_cast<int32_t>(symbols.size()) - 1;
  const auto propose = [&](int32_t index) {
    if (index < 0 || symbols[index].next == last) return;
    const Symbol& left = symbols[index];
    const Symbol& right = symbols[left.next];
    const uint32_t end = symbols[right.next].start;
    if (const auto merge =
            find_merge(left.id, right.id, word.substr(left.start, end - left.start))) {
      queue.push({*merge, index, end});
    }
  };
  for (int32_t index = 0; index < last; ++index) propose(index);
  while (const auto best = queue.pop()) {
    Symbol& left = symbols[best->left];
    if (left.next == last) continue;
    Symbol& right = symbols[left.next];
    if (symbols[right.next].start != best->end) continue;
    left.id = best->merge.result;
    left.next = right.next;
    symbols[right.next].previous = best->left;
    right.next = last;  // With no neighbour, its queued pairs lapse.
    propose(left.previous);
    propose(best->left);
  }
}

void Bpe::spell_missing(std::string_view character, bool follows_missing,
                        std::vector<TokenId>& out) const {
  const auto has_token = [this](uint8_t byte) { return byte_ids_[byte] != kNone; };
  if (vocabulary_.byte_fallback && std::ranges::all_of(character, has_token)) {
    for (const uint8_t byte : character) out.push_back(byte_ids_[byte]);
  } else if (vocabulary_.unknown) {
    const TokenId unknown = *vocabulary_.unknown;
    const bool fuses = vocabulary_.fuses_unknown && follows_missing && out.back() == unknown;
    if (!fuses) out.push_back(unknown);
  }
}

void Bpe::encode_chunk(std::string_view word, Scratch& scratch, std::vector<TokenId>& out) const {
  start_symbols(word, scratch.symbols_);
  merge_symbols(word, scratch);
  const std::vector<Symbol>& symbols = scratch.symbols_;
  for (size_t index = 0; index + 1 < symbols.size(); index = symbols[index].next) {
    const Symbol& symbol = symbols[index];
    if (symbol.id != kNone) {
      out.push_back(symbol.id);
    } else {
      spell_missing(word.substr(symbol.start, symbols[symbol.next].start - symbol.start),
                    index > 0 && symbols[symbol.previous].id == kNone, out);
    }
  }
}

void Bpe::encode(std::string_view word, Scratch& scratch, std::vector<TokenId>& out) const {
  if (vocabulary_.prefers_whole_words) {
    const TokenId id = find_spelled(word);
    if (may_emit(id)) return out.push_back(id);
  }
  // SentencePiece hands over a whole text as one word. Cutting it where no token can reach across
  // gives the same ids from a queue that stays in the cache.
  while (!word.empty()) {
    const size_t length = marks_start_tokens_ ? first_word_length(word) : word.size();
    encode_chunk(word.substr(0, length), scratch, out);
    word.remove_prefix(length);
  }
}

}  // namespace hearth
