#include "gateway/text/tokenizer.h"

#include <algorithm>
#include <utility>

#include "common/base/error.h"
#include "gateway/text/added_tokens.h"
#include "gateway/text/bpe.h"
#include "gateway/text/byte_alphabet.h"
#include "gateway/text/splitter.h"
#include "gateway/text/tokenizer_spec.h"
#include "gateway/text/unicode.h"

namespace hearth {
namespace {

std::string normalize(std::string_view run, const Normalization& normalization) {
  std::string text = normalization.nfc ? to_nfc(run) : std::string(run);
  if (normalization.nfkc) text = to_nfkc(text);
  if (normalization.lowercase) text = to_lowercase(text);
  if (normalization.marks_spaces) text = replace_all(text, " ", kSpaceMark);
  if (normalization.prepends_mark && !text.empty()) text.insert(0, kSpaceMark);
  return text;
}

// `parts` are non-empty views of one string, in order, and `span` is a view of the same string.
bool overlaps_any(std::span<const std::string_view> parts, std::string_view span) {
  const auto first_not_before = std::ranges::partition_point(
      parts, [span](std::string_view part) { return part.data() + part.size() <= span.data(); });
  return first_not_before != parts.end() && first_not_before->data() < span.data() + span.size();
}

// Where `parts` lie in `normalized`, which was made from `run`. If characters combined across an
// edge of theirs, all of it.
std::vector<std::string_view> parts_after_normalizing(std::span<const std::string_view> parts,
                                                      std::string_view run,
                                                      std::string_view normalized,
                                                      Normalization normalization) {
  if (!overlaps_any(parts, run)) return {};
  std::string pieces(std::exchange(normalization.prepends_mark, false) ? kSpaceMark : "");
  const auto advance_to = [&](const char* end) {
    const size_t size = std::clamp(end, run.data(), run.data() + run.size()) - run.data();
    pieces += normalize(run.substr(0, size), normalization);
    run.remove_prefix(size);
    return std::min(pieces.size(), normalized.size());
  };
  std::vector<std::string_view> moved;
  auto part = std::ranges::partition_point(
      parts, [run](std::string_view early) { return early.data() + early.size() <= run.data(); });
  for (; part != parts.end() && !run.empty(); ++part) {
    const size_t begin = advance_to(part->data());
    const size_t end = advance_to(part->data() + part->size());
    if (end > begin) moved.push_back(normalized.substr(begin, end - begin));
  }
  advance_to(run.data() + run.size());
  return pieces == normalized ? moved : std::vector{normalized};
}

}  // namespace

// It never moves, because `bpe_` points into `spec_`.
class Tokenizer::Tables {
 public:
  explicit Tables(TokenizerSpec spec)
      : spec_(std::move(spec)), bpe_(spec_.vocabulary), splitter_(spec_.splitting) {
    spec_.vocabulary.merges = decltype(spec_.vocabulary.merges)();  // Indexed by now.
    const size_t count = spec_.vocabulary.tokens.size();
    pieces_.reserve(count);
    for (size_t id = 0; id < count; ++id) pieces_.push_back(spell(static_cast<TokenId>(id)));
    ends_run_.resize(count);
    for (const AddedToken& token : spec_.added) index_added(token);
    for (const Token& token : spec_.vocabulary.tokens)
      longest_ = std::max(longest_, token.text.size());
    for (const TokenId id : spec_.shown) {
      if (is_control(id)) pieces_[id] = spec_.vocabulary.tokens[id].text;
    }
  }
  Tables(const Tables&) = delete;
  Tables& operator=(const Tables&) = delete;

  const TokenizerSpec& spec() const { return spec_; }
  const std::vector<std::string>& pieces() const { return pieces_; }

  // Control tokens that touch `plain_parts`, which are views of `text`, are encoded as text.
  std::vector<TokenId> encode(std::string_view text, std::span<const std::string_view> plain_parts,
                              size_t max_tokens) const {
    constexpr size_t kMaxBytes = size_t{256} << 20;  // Normalized, it still has 32-bit offsets.
    if (text.size() > kMaxBytes) bad_input("the text is longer than {} bytes", kMaxBytes);
    constexpr size_t kMaxShrinkage = 4;  // Through normalization.
    if (text.size() / kMaxShrinkage / longest_ > max_tokens) throw TooManyTokens();
    require_utf8(text, "the text");

    std::vector<TokenId> ids;
    Bpe::Scratch scratch;
    const auto on_token = [&](TokenId id) {
      if (ids.size() >= max_tokens) throw TooManyTokens();
      ids.push_back(id);
    };
    const auto on_word = [&](std::string_view word) {
      if (ids.size() + word.size() / longest_ > max_tokens) throw TooManyTokens();
      bpe_.encode(word, scratch, ids);
    };
    const auto on_normalized_run = [&](std::string_view run) {
      splitter_.split(run, ids.empty(), on_word);
    };
    const auto on_run = [&](std::string_view run) {
      const std::string normalized = normalize(run, spec_.normalization);
      std::optional<std::vector<std::string_view>> plain;  // Seldom needed.
      const auto accept_normalized = [&](TokenId id, std::string_view span) {
        if (!is_control(id)) return true;
        if (!plain) {
          plain = parts_after_normalizing(plain_parts, run, normalized, spec_.normalization);
        }
        return !overlaps_any(*plain, span);
      };
      normalized_tokens_.split(normalized, accept_normalized, on_normalized_run, on_token);
    };
    const auto accept = [&](TokenId id, std::string_view span) {
      return !is_control(id) || !overlaps_any(plain_parts, span);
    };
    original_tokens_.split(text, accept, on_run, on_token);
    return ids;
  }

  // May return invalid UTF-8.
  std::string join(std::span<const TokenId> ids) const {
    std::string text;
    std::string run;
    const auto end_run = [&] {
      // A vocabulary with no token for the mark spells it in bytes.
      if (has_space_marks()) run = replace_all(run, kSpaceMark, " ");
      text.append(run, run.starts_with(' ') && adds_leading_space(text.empty()) ? 1 : 0);
      run.clear();
    };
    for (const TokenId id : ids) {
      if (ends_run_[id]) end_run();
      (ends_run_[id] ? text : run) += pieces_[id];
    }
    end_run();
    return text;
  }

  bool is_control(TokenId id) const {
    return spec_.vocabulary.tokens[id].kind == Token::Kind::kControl;
  }

  // Where a space is added only to runs that lack one, a later run's is more likely the writer's.
  bool adds_leading_space(bool is_first_run) const {
    return spec_.normalization.prepends_mark ||
           (is_first_run && spec_.splitting.marks_spaces &&
            spec_.splitting.leading_space != Splitting::LeadingSpace::kNever);
  }

 private:
  bool has_space_marks() const {
    return spec_.vocabulary.alphabet == Vocabulary::Alphabet::kCharacters;
  }

  std::string spell(TokenId id) const {
    const Token& token = spec_.vocabulary.tokens[id];
    if (token.kind == Token::Kind::kLiteral) return token.text;
    if (token.kind != Token::Kind::kNormal) return {};
    if (const auto byte = bpe_.fallback_byte(id)) return {*byte};
    if (has_space_marks()) return replace_all(token.text, kSpaceMark, " ");
    return from_byte_alphabet(token.text).value_or(token.text);
  }

  void index_added(AddedToken token) {
    if (!token.normalized) {
      ends_run_[token.id] = true;
      original_tokens_.insert(std::move(token));
      return;
    }
    // Its normalized form starts with the mark, so it takes a space from the text.
    if (spec_.normalization.prepends_mark &&
        spec_.vocabulary.tokens[token.id].kind == Token::Kind::kLiteral) {
      pieces_[token.id] = " " + token.text;
    }
    if (!token.verbatim) token.text = normalize(token.text, spec_.normalization);
    normalized_tokens_.insert(std::move(token));
  }

  TokenizerSpec spec_;
  Bpe bpe_;
  Splitter splitter_;
  AddedTokens original_tokens_;
  AddedTokens normalized_tokens_;
  std::vector<std::string> pieces_;
  size_t longest_ = 1;          // The bytes of a token.
  std::vector<bool> ends_run_;  // By id: the text on either side is normalized separately.
};

Tokenizer::Tokenizer(TokenizerSpec spec) : tables_(std::make_shared<Tables>(std::move(spec))) {}

std::vector<TokenId> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  std::vector<TokenId> ids =
      tables_->encode(text, {&text, options.parse_special ? 0U : 1U}, options.max_tokens);
  if (!options.add_special) return ids;
  const TokenizerSpec& spec = tables_->spec();
  const bool has_prefix = std::ranges::mismatch(spec.prefix, ids).in1 == spec.prefix.end();
  if (!has_prefix) ids.insert(ids.begin(), spec.prefix.begin(), spec.prefix.end());
  ids.insert(ids.end(), spec.suffix.begin(), spec.suffix.end());
  return ids;
}

std::vector<TokenId> Tokenizer::encode_parts(std::span<const PromptPart> parts,
                                             size_t max_tokens) const {
  std::string text;
  for (const PromptPart& part : parts) text += part.text;
  std::vector<std::string_view> plain_parts;
  std::string_view rest = text;
  for (const PromptPart& part : parts) {
    const size_t length = part.text.size();
    if (!part.parse_special && length > 0) plain_parts.push_back(rest.substr(0, length));
    rest.remove_prefix(length);
  }
  return tables_->encode(text, plain_parts, max_tokens);
}

std::string_view Tokenizer::piece(TokenId id) const {
  if (id < 0 || static_cast<size_t>(id) >= size()) return {};
  return tables_->pieces()[id];
}

std::string_view Tokenizer::control_name(TokenId id) const {
  if (id < 0 || static_cast<size_t>(id) >= size() || !tables_->is_control(id)) return {};
  return tables_->spec().vocabulary.tokens[id].text;
}

bool Tokenizer::adds_leading_space() const { return tables_->adds_leading_space(true); }

std::string Tokenizer::decode(std::span<const TokenId> ids) const {
  for (const TokenId id : ids) {
    if (id < 0 || static_cast<size_t>(id) >= size()) {
      bad_input("token id {} is out of range: the vocabulary has {} tokens", id, size());
    }
  }
  const std::string bytes = tables_->join(ids);
  std::string text;
  if (!append_repaired_utf8(bytes, text).empty()) text += kReplacementCharacter;
  return text;
}

size_t Tokenizer::size() const { return tables_->pieces().size(); }

bool Tokenizer::is_end(TokenId id) const {
  const std::vector<TokenId>& ends = tables_->spec().ends;
  return std::ranges::find(ends, id) != ends.end();
}

}  // namespace hearth
