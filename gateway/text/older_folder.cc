#include "gateway/text/older_folder.h"

#include <algorithm>
#include <array>

#include "common/base/error.h"
#include "gateway/text/json_tokens.h"
#include "gateway/text/pre_tokenizers.h"
#include "gateway/text/sentencepiece_model.h"
#include "gateway/text/special_tokens.h"
#include "gateway/text/text_file.h"
#include "gateway/text/unicode.h"

namespace hearth {
namespace {

struct TokenizerClass {
  std::string_view name;
  std::array<std::string_view, 6> model_types;  // Those that imply it.
  std::string_view pre_tokenizer;               // Empty for SentencePiece.
  SpecialDefaults defaults;
};

constexpr std::array<TokenizerClass, 6> kTokenizerClasses = {{
    {"GPT2Tokenizer", {"gpt2", "opt"}, "gpt-2", {"<|endoftext|>", "<|endoftext|>"}},
    {"CodeGenTokenizer", {}, "gpt-2", {"<|endoftext|>", "<|endoftext|>"}},
    {"Qwen2Tokenizer", {"qwen2", "qwen3"}, "qwen2", {"", "<|endoftext|>"}},
    {"LlamaTokenizer",
     {"llama", "mistral", "ministral", "phi3", "sparsellama", "bamboo"},
     "",
     {"<s>", "</s>", true}},
    {"CodeLlamaTokenizer", {}, "", {"<s>", "</s>", true}},
    {"GemmaTokenizer", {"gemma3", "gemma3_text"}, "", {"<bos>", "<eos>", true}},
}};

const TokenizerClass& find_tokenizer_class(const std::filesystem::path& folder,
                                           const JsonField& settings, bool sentencepiece) {
  const JsonField config = JsonField::read_if_present(folder / "config.json");
  const JsonField stated =
      (settings["tokenizer_class"].present() ? settings : config)["tokenizer_class"];
  const JsonField clue = stated.present() ? stated : config["model_type"];
  if (clue.is_zero_or_empty()) {
    bad_input("{} has no tokenizer.json, and names no tokenizer_class or model_type",
              folder.string());
  }
  std::string_view name = clue.text();
  if (name.ends_with("Fast")) name.remove_suffix(4);
  for (const TokenizerClass& known : kTokenizerClasses) {
    const bool matches = stated.present() ? name == known.name
                                          : std::ranges::count(known.model_types, clue.text()) > 0;
    if (matches && known.pre_tokenizer.empty() == sentencepiece) return known;
  }
  clue.reject(fmt::format("'{:.80}' is not supported with only {}; add the model's tokenizer.json",
                          clue.text(), sentencepiece ? "tokenizer.model" : "vocab.json"));
}

void read_merges_file(const std::filesystem::path& path, Vocabulary& vocabulary) {
  const std::string text = read_text_file(path);
  std::string_view rest = text;
  for (size_t number = 1; !rest.empty(); ++number) {
    std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(line.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : rest.empty() ? 0 : 1);
    line = trim_right(line);  // The byte alphabet has no white space.
    if (line.empty() || line.starts_with("#version")) continue;
    auto halves = split_merge(line);
    if (!halves) {
      bad_input("{}: line {} must be two tokens with a space between, but is '{:.80}'",
                path.string(), number, line);
    }
    vocabulary.merges.push_back(std::move(*halves));
  }
  if (text.empty()) bad_input("{} holds no merges", path.string());
}

}  // namespace

TokenizerSpec read_vocab_and_merges(const std::filesystem::path& folder,
                                    const JsonField& settings) {
  const TokenizerClass& known = find_tokenizer_class(folder, settings, false);
  const JsonField vocab = JsonField::read(folder / "vocab.json");
  TokenizerSpec spec{.vocabulary = {.tokens = read_vocab(vocab, token_id_limit(vocab.size()))}};
  read_merges_file(folder / "merges.txt", spec.vocabulary);
  find_pre_tokenizer(known.pre_tokenizer).value().apply_to(spec);
  if (settings["add_prefix_space"].flag_or(false)) {
    // Qwen2's class adds the space after its split, so before every word.
    if (known.pre_tokenizer != "gpt-2") spec.splitting.early_rules = spec.splitting.rules.size();
    spec.splitting.leading_space = Splitting::LeadingSpace::kEveryRun;
  }
  read_special_tokens(folder, settings, known.defaults, spec);
  return spec;
}

TokenizerSpec read_sentencepiece_folder(const std::filesystem::path& folder,
                                        const JsonField& settings) {
  const TokenizerClass& known = find_tokenizer_class(folder, settings, true);
  TokenizerSpec spec = read_sentencepiece_model(folder / "tokenizer.model");
  bool& prepends_mark = spec.normalization.prepends_mark;
  prepends_mark = prepends_mark && settings["add_prefix_space"].flag_or(true);
  if (prepends_mark && !settings["legacy"].flag_or(true)) {
    prepends_mark = false;
    spec.splitting = {.marks_spaces = true, .leading_space = Splitting::LeadingSpace::kFirstRun};
  }
  read_special_tokens(folder, settings, known.defaults, spec);
  return spec;
}

}  // namespace hearth
