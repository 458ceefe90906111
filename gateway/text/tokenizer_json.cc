#include "gateway/text/tokenizer_json.h"

#include <fmt/core.h>

#include <algorithm>

#include "gateway/text/json_pipeline.h"
#include "gateway/text/json_tokens.h"

namespace hearth {
namespace {

std::pair<std::string, std::string> read_merge(const JsonField& merge) {
  if (merge.is_list() && merge.size() == 2) return {merge.item(0).text(), merge.item(1).text()};
  auto halves = merge.is_text() ? split_merge(merge.text()) : std::nullopt;
  if (!halves) merge.reject("must be two tokens");
  return std::move(*halves);
}

void check_model_options(const JsonField& model) {
  // The oldest files leave the type out; of the four models, only BPE has merges.
  const JsonField type = model["type"];
  if (type.present() ? type.text() != "BPE" : !model["merges"].present()) type.unsupported();
  // Dropout is noise for training, and without it the ids are those that the model knows best.
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[key].is_zero_or_empty()) model[key].unsupported();
  }
  if (!model["merges"].is_list()) model["merges"].reject("must be a list");
}

Vocabulary read_bpe_model(const JsonField& model, size_t id_limit) {
  Vocabulary vocabulary{.tokens = read_vocab(model["vocab"], id_limit)};
  model["merges"].for_each_item(
      [&](const JsonField& merge) { vocabulary.merges.push_back(read_merge(merge)); });
  vocabulary.prefers_whole_words = model["ignore_merges"].flag_or(false);
  vocabulary.byte_fallback = model["byte_fallback"].flag_or(false);
  vocabulary.fuses_unknown = model["fuse_unk"].flag_or(false);
  return vocabulary;
}

// Training scripts often name one that the vocabulary lacks, which does no harm where bytes spell
// every text.
void read_unknown_token(const JsonField& name, Vocabulary& vocabulary) {
  if (name.is_zero_or_empty()) return;
  const auto found = std::ranges::find(vocabulary.tokens, name.text(), &Token::text);
  if (found != vocabulary.tokens.end()) {
    vocabulary.unknown = static_cast<TokenId>(found - vocabulary.tokens.begin());
  } else if (vocabulary.alphabet != Vocabulary::Alphabet::kBytes && !vocabulary.byte_fallback) {
    name.reject(fmt::format("is '{:.80}', which is not in the vocabulary", name.text()));
  }
}

}  // namespace

TokenizerSpec read_tokenizer_json(const JsonField& root, const JsonField& more_added) {
  // Truncation and padding shape training batches; transformers too turns them off by default.
  const JsonField model = root["model"];
  check_model_options(model);

  const size_t id_limit =
      token_id_limit(model["vocab"].size() + root["added_tokens"].size() + more_added.size());
  TokenizerSpec spec{.vocabulary = read_bpe_model(model, id_limit)};

  AddedById added;
  root["added_tokens"].for_each_item([&](const JsonField& entry) {
    const TokenId id = read_token_id(entry["id"], id_limit);
    added[id] = read_added_token(entry, id, spec.vocabulary.tokens);
  });
  read_added_tokens_decoder(more_added, id_limit, spec.vocabulary.tokens, added);
  for (auto& [id, token] : added) spec.added.push_back(std::move(token));

  read_json_pipeline(root, spec);
  read_unknown_token(model["unk_token"], spec.vocabulary);
  return spec;
}

}  // namespace hearth
