#include "gateway/text/gguf_spec.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "common/base/error.h"
#include "common/model/gguf.h"
#include "gateway/text/end_tokens.h"
#include "gateway/text/pre_tokenizers.h"
#include "gateway/text/unicode.h"

namespace hearth {
namespace {

std::string file_name(const Gguf& gguf) { return gguf.tensors.file.string(); }

std::string pre_tokenizer_name(const Gguf& gguf, const std::vector<Token>& tokens) {
  if (gguf.get<std::string>("tokenizer.ggml.model") == "gemma4") return "gemma4";
  std::string name = gguf.get_or<std::string>("tokenizer.ggml.pre", "");
  if (!name.empty() && name != "default") return name;
  // Files older than the key. These models come with one pre-tokenizer each.
  const std::string architecture = gguf.get_or<std::string>("general.architecture", "");
  if (architecture == "gpt2" || architecture == "opt") return "gpt-2";
  if (architecture == "qwen2" || architecture == "qwen3") return "qwen2";
  if (architecture == "falcon") return "falcon";
  constexpr size_t kLlama3Bos = 128000;
  if (tokens.size() > kLlama3Bos && tokens[kLlama3Bos].text == "<|begin_of_text|>") {
    return "llama-bpe";
  }
  bad_input("{} does not name its pre-tokenizer (tokenizer.ggml.pre); use a newer conversion",
            file_name(gguf));
}

template <typename T>
const std::vector<T>* find_per_token(const Gguf& gguf, std::string_view key, size_t tokens) {
  const auto* values = gguf.find<std::vector<T>>(key);
  if (values != nullptr && values->size() < tokens) {
    bad_input("{}: {} has {} entries for {} tokens", file_name(gguf), key, values->size(), tokens);
  }
  return values;
}

std::vector<Token> read_gguf_tokens(const Gguf& gguf) {
  const auto& texts = gguf.get<std::vector<std::string>>("tokenizer.ggml.tokens");
  if (texts.empty()) bad_input("{} has an empty vocabulary", file_name(gguf));
  const auto* types = find_per_token<int64_t>(gguf, "tokenizer.ggml.token_type", texts.size());
  std::vector<Token> tokens;
  tokens.reserve(texts.size());
  for (size_t id = 0; id < texts.size(); ++id) {
    const auto kind = types ? kind_of_piece_type((*types)[id]) : std::nullopt;
    tokens.push_back({texts[id], kind.value_or(Token::Kind::kNormal)});
  }
  return tokens;
}

void read_scores(const Gguf& gguf, std::vector<Token>& tokens) {
  constexpr std::string_view kKey = "tokenizer.ggml.scores";
  const auto copy = [&tokens](const auto* scores) {
    for (size_t id = 0; id < tokens.size(); ++id) {
      tokens[id].score = static_cast<float>((*scores)[id]);
    }
  };
  const auto found = gguf.metadata.find(kKey);
  if (found == gguf.metadata.end()) return;
  if (std::holds_alternative<std::vector<int64_t>>(found->second)) {
    copy(find_per_token<int64_t>(gguf, kKey, tokens.size()));
  } else {
    copy(find_per_token<double>(gguf, kKey, tokens.size()));
  }
}

bool is_byte_token(const Token& token) {
  return token.text.size() == 6 && token.text.starts_with("<0x");
}

bool is_bracketed(const Token& token) {
  const std::string& text = token.text;
  return text.size() > 2 && !is_byte_token(token) &&
         ((text.front() == '<' && text.back() == '>') ||
          (text.front() == '[' && text.back() == ']'));
}

// A converter that has only a tokenizer.json to read gives every token the same score.
bool scores_order_merges(const std::vector<Token>& tokens) {
  std::optional<float> first;
  return std::ranges::any_of(tokens, [&first](const Token& token) {
    if (token.kind != Token::Kind::kNormal || is_bracketed(token) || is_byte_token(token)) {
      return false;
    }
    if (!first) first = token.score;
    return token.score != *first;
  });
}

// SentencePiece numbers tokens in the order of their merges. In Llama 2's and Mistral's
// vocabularies, which show in their first tokens, the runs of spaces were then put last.
void score_by_id(std::vector<Token>& tokens) {
  using Start = std::array<std::string_view, 7>;
  constexpr std::array<Start, 2> kEdited = {
      {{"▁▁", "▁t", "er", "in", "▁a", "en", "on"}, {"▁▁", "▁▁▁▁", "▁t", "in", "er", "▁a", "he"}}};
  const bool spaces_go_last = std::ranges::any_of(kEdited, [&tokens](const Start& start) {
    return !std::ranges::search(tokens, start, {}, &Token::text).empty();
  });
  for (size_t id = 0; id < tokens.size(); ++id) {
    const bool goes_last = spaces_go_last && replace_all(tokens[id].text, kSpaceMark, "").empty();
    tokens[id].score = -static_cast<float>(goes_last ? tokens.size() : id);
  }
}

// Converters rewrite and drop tokens, and leave their merges behind. llama.cpp loads such a file.
void read_merges(const Gguf& gguf, Vocabulary& vocabulary) {
  std::unordered_set<std::string_view> known(vocabulary.tokens.size());
  for (const Token& token : vocabulary.tokens) {
    if (token.kind != Token::Kind::kUnused) known.insert(token.text);
  }
  const auto& merges = gguf.get<std::vector<std::string>>("tokenizer.ggml.merges");
  for (const std::string& merge : merges) {
    auto halves = split_merge(merge);
    if (halves && known.contains(halves->first) && known.contains(halves->second) &&
        known.contains(halves->first + halves->second)) {
      vocabulary.merges.push_back(std::move(*halves));
    }
  }
  if (2 * vocabulary.merges.size() < merges.size()) {
    bad_input("{}: most of its merges are not two tokens that join to a third", file_name(gguf));
  }
}

// An id out of range, such as -1, is how converters write that there is no such token.
std::optional<TokenId> find_role(const Gguf& gguf, std::string_view role, size_t tokens) {
  const auto* id = gguf.find<int64_t>(fmt::format("tokenizer.ggml.{}_token_id", role));
  if (id == nullptr || *id < 0 || static_cast<size_t>(*id) >= tokens) return std::nullopt;
  return static_cast<TokenId>(*id);
}

// The token with a role such as "bos". Without the key, a SentencePiece vocabulary has it under
// its `usual_text`. Its role makes it a control token, unless the file types it as a normal one and
// it reads as one.
std::optional<TokenId> claim_role(const Gguf& gguf, std::string_view role,
                                  std::string_view usual_text, Vocabulary& vocabulary) {
  std::vector<Token>& tokens = vocabulary.tokens;
  std::optional<TokenId> id = find_role(gguf, role, tokens.size());
  if (!id && vocabulary.alphabet == Vocabulary::Alphabet::kCharacters && !usual_text.empty()) {
    const auto usual = std::ranges::find(tokens, usual_text, &Token::text);
    if (usual != tokens.end()) id = static_cast<TokenId>(usual - tokens.begin());
  }
  if (id && (is_bracketed(tokens[*id]) || !gguf.metadata.contains("tokenizer.ggml.token_type"))) {
    tokens[*id].kind = Token::Kind::kControl;
  }
  return id;
}

void read_ends(const Gguf& gguf, TokenizerSpec& spec) {
  const size_t tokens = spec.vocabulary.tokens.size();
  for (const char* role : {"eot", "eom"}) {
    if (const auto end = claim_role(gguf, role, "", spec.vocabulary)) spec.ends.push_back(*end);
  }
  for (const char* role : {"fim_pad", "fim_rep", "fim_sep"}) {
    if (const auto end = find_role(gguf, role, tokens)) spec.ends.push_back(*end);
  }
  // Ollama keeps the folder's whole list.
  for (const int64_t id : gguf.get_or<std::vector<int64_t>>("tokenizer.ggml.eos_token_ids", {})) {
    if (id >= 0 && static_cast<size_t>(id) < tokens) spec.ends.push_back(static_cast<TokenId>(id));
  }
  add_usual_ends(spec);
  add_file_ends(spec);
}

void read_bos_and_eos(const Gguf& gguf, bool adds_bos_by_default, TokenizerSpec& spec) {
  const auto read = [&](std::string_view role, std::string_view usual_text, bool by_default,
                        std::vector<TokenId>& side) {
    const std::optional<TokenId> id = claim_role(gguf, role, usual_text, spec.vocabulary);
    if (!gguf.get_or(fmt::format("tokenizer.ggml.add_{}_token", role), by_default)) return id;
    const std::string key = fmt::format("tokenizer.ggml.{}_token_id", role);
    if (id) {
      side.push_back(*id);
    } else if (const auto* stated = gguf.find<int64_t>(key)) {
      bad_input("{}: every prompt needs {}, but {} is out of range", file_name(gguf), key, *stated);
    }
    return id;
  };
  read("bos", "<s>", adds_bos_by_default, spec.prefix);
  if (const auto eos = read("eos", "</s>", false, spec.suffix)) spec.ends.push_back(*eos);
}

// A file has the scheme if its tokenizer.json has a Metaspace step.
void read_leading_space(const Gguf& gguf, bool adds_by_default, TokenizerSpec& spec) {
  using LeadingSpace = Splitting::LeadingSpace;
  constexpr std::string_view kKey = "tokenizer.ggml.metaspace.prepend_scheme";
  const bool allowed = gguf.get_or("tokenizer.ggml.add_space_prefix", true);
  const auto* scheme = gguf.find<std::string>(kKey);
  if (scheme == nullptr) {
    spec.normalization.marks_spaces = true;
    spec.normalization.prepends_mark = allowed && adds_by_default;
    return;
  }
  if (*scheme != "first" && *scheme != "always" && *scheme != "never") {
    bad_input("{}: {} = '{:.40}' is not supported", file_name(gguf), kKey, *scheme);
  }
  spec.splitting.marks_spaces = true;
  if (!allowed || *scheme == "never") return;
  spec.splitting.leading_space =
      *scheme == "first" ? LeadingSpace::kFirstRun : LeadingSpace::kEveryRun;
}

void use_characters(const Gguf& gguf, Vocabulary& vocabulary) {
  vocabulary.alphabet = Vocabulary::Alphabet::kCharacters;
  vocabulary.byte_fallback = true;
  vocabulary.unknown = claim_role(gguf, "unknown", "<unk>", vocabulary);
  vocabulary.fuses_unknown = true;
}

void read_sentencepiece(const Gguf& gguf, TokenizerSpec& spec) {
  Vocabulary& vocabulary = spec.vocabulary;
  use_characters(gguf, vocabulary);
  read_scores(gguf, vocabulary.tokens);
  if (!scores_order_merges(vocabulary.tokens)) {
    if (gguf.metadata.contains("tokenizer.ggml.merges")) read_merges(gguf, vocabulary);
    score_by_id(vocabulary.tokens);
  }
  vocabulary.merges_by_score = vocabulary.merges.empty();
  read_leading_space(gguf, true, spec);
  read_bos_and_eos(gguf, true, spec);
}

// The pre-tokenizer's name settles how text is split. Converters also copy scores and
// add_space_prefix from the folder, where they have no effect either.
void read_bpe(const Gguf& gguf, TokenizerSpec& spec) {
  const std::string name = pre_tokenizer_name(gguf, spec.vocabulary.tokens);
  const std::optional<PreTokenizer> pre_tokenizer = find_pre_tokenizer(name);
  if (!pre_tokenizer) {
    bad_input("{}: the pre-tokenizer '{:.80}' is not supported", file_name(gguf), name);
  }
  pre_tokenizer->apply_to(spec);
  if (pre_tokenizer->marks_spaces) {
    use_characters(gguf, spec.vocabulary);
    read_leading_space(gguf, false, spec);
  }
  read_merges(gguf, spec.vocabulary);
  read_bos_and_eos(gguf, pre_tokenizer->adds_bos, spec);
}

void list_added_tokens(const Gguf& gguf, TokenizerSpec& spec) {
  // GGUF has no key for it, but most of Phi-3's added tokens take the white space after them.
  const bool is_phi3 = spec.vocabulary.alphabet == Vocabulary::Alphabet::kCharacters &&
                       gguf.get_or<std::string>("general.architecture", "") == "phi3";
  TokenId id = 0;
  for (const Token& token : spec.vocabulary.tokens) {
    if (token.is_added() || is_bracketed(token)) {
      const bool keeps_space =
          token.text == "<unk>" || token.text == "<s>" || token.text == "<|endoftext|>";
      (token.is_added() ? spec.added : spec.possibly_added)
          .push_back({.text = token.text, .id = id, .strips_right = is_phi3 && !keeps_space});
    }
    ++id;
  }
}

}  // namespace

TextSpec read_gguf_spec(const Gguf& gguf) {
  const auto& model = gguf.get<std::string>("tokenizer.ggml.model");
  if (model != "llama" && model != "gpt2" && model != "gemma4") {
    bad_input("{}: the tokenizer model '{:.80}' is not supported; llama, gpt2 and gemma4 are",
              file_name(gguf), model);
  }

  TextSpec text;
  TokenizerSpec& spec = text.tokenizer;
  spec.vocabulary.tokens = read_gguf_tokens(gguf);
  if (model == "llama") {
    read_sentencepiece(gguf, spec);
  } else {
    read_bpe(gguf, spec);
  }
  Normalization& normalization = spec.normalization;
  normalization.nfc = gguf.get_or("tokenizer.ggml.normalizer.nfc", normalization.nfc);
  normalization.lowercase = gguf.get_or("tokenizer.ggml.normalizer.lowercase", false);
  read_ends(gguf, spec);
  list_added_tokens(gguf, spec);
  if (const auto* source = gguf.find<std::string>("tokenizer.chat_template")) {
    text.chat_template = *source;
  }
  if (const auto* source = gguf.find<std::string>("tokenizer.chat_template.tool_use"))
    text.tool_template = *source;
  const std::vector<Token>& tokens = spec.vocabulary.tokens;
  for (const auto& [name, role] : {std::pair("bos_token", "bos"),
                                   {"eos_token", "eos"},
                                   {"unk_token", "unknown"},
                                   {"pad_token", "padding"},
                                   {"sep_token", "seperator"},  // As the format spells it.
                                   {"mask_token", "mask"}}) {
    if (const auto id = find_role(gguf, role, tokens.size())) {
      text.special_texts[name] = tokens[*id].text;
    }
  }
  return text;
}

}  // namespace hearth
