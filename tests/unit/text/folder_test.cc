#include <gtest/gtest.h>

#include "common/base/file.h"
#include "tests/support/expect_error.h"
#include "tests/unit/text/tiny_models.h"

namespace hearth {
namespace {

testing::AssertionResult folder_refused(std::string TinyFolder::*member, std::string json,
                                        std::string_view word) {
  TinyFolder folder = byte_level_folder();
  folder.*member = std::move(json);
  return fails_with(ErrorCode::kBadInput, {word}, [&] { folder.load(); });
}

testing::AssertionResult file_refused(const std::string& name, std::string json,
                                      std::string_view word) {
  TinyFolder folder = byte_level_folder();
  folder.files[name] = std::move(json);
  return fails_with(ErrorCode::kBadInput, {name, word}, [&] { folder.load(); });
}

// Shows how `step` cuts `text`, given a vocabulary that holds every expected word.
Texts words_after(const std::string& step, std::string_view text, const Texts& vocabulary) {
  TinyFolder folder = byte_level_folder(vocabulary);
  folder.model_options = R"("ignore_merges": true)";
  folder.pre_tokenizer =
      R"({"type": "Sequence", "pretokenizers": [)" + step +
      R"(, {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]})";
  return pieces_of(folder.load().tokenizer, text);
}

TEST(Folder, ReadsMergesAsStringsOrPairs) {
  TinyFolder folder = byte_level_folder({"ab", "Ġab"});
  for (const char* merges : {R"(["a b", "Ġ ab"])", R"([["a", "b"], ["Ġ", "ab"]])"}) {
    folder.merges = merges;
    EXPECT_EQ(folder.load().tokenizer.encode("ab ab"), (Ids{256, 257}));
  }
}

TEST(Folder, SplitsByDigitsAndPatterns) {
  const Texts words = {"12", "a-", "-b", "ab"};
  const auto split = [&](std::string_view behavior, bool invert = false) {
    return words_after(fmt::format(R"({{"type": "Split", "pattern": {{"String": "-"}},
                                       "behavior": "{}", "invert": {}}})",
                                   behavior, invert),
                       "a-b-ab", words);
  };
  EXPECT_EQ(split("Isolated"), (Texts{"a", "-", "b", "-", "ab"}));
  EXPECT_EQ(split("MergedWithPrevious"), (Texts{"a-", "b", "-", "ab"}));
  EXPECT_EQ(split("MergedWithNext"), (Texts{"a", "-b", "-", "a", "b"}));
  EXPECT_EQ(split("Removed", true), (Texts{"-", "-"}));
  EXPECT_EQ(words_after(R"({"type": "Digits"})", "ab12", words), (Texts{"ab", "12"}));
  EXPECT_EQ(words_after(R"({"type": "Digits", "individual_digits": true})", "ab12", words),
            (Texts{"ab", "1", "2"}));
}

TEST(Folder, AByteWithoutATokenVanishesBeforeTheMergesUnlessThereIsAnUnknownToken) {
  TinyFolder folder = byte_level_folder({".."});
  folder.vocab[4] = "<unk>";
  folder.merges = R"([". ."])";
  EXPECT_EQ(folder.load().tokenizer.encode(".\x04."), Ids{256});
  folder.model_options = R"("unk_token": "<unk>")";
  EXPECT_EQ(folder.load().tokenizer.encode(".\x04\x04."), (Ids{'.', 4, 4, '.'}));
  folder.model_options += R"(, "fuse_unk": true)";
  EXPECT_EQ(folder.load().tokenizer.encode(".\x04\x04."), (Ids{'.', 4, '.'}));
}

TEST(Folder, AddedTokensMatchLongestFirstAndStripSpace) {
  TinyFolder folder = byte_level_folder();
  folder.added_tokens = R"([{"id": 256, "content": "<é"}, {"id": 257, "content": "<é>"},
                            {"id": 258, "content": "<l>", "lstrip": true, "special": true},
                            {"id": 260, "content": "<r>", "rstrip": true}])";
  const Tokenizer tokenizer = folder.load().tokenizer;
  EXPECT_EQ(tokenizer.encode("<é><é", kPlainText), (Ids{257, 256}));
  EXPECT_EQ(tokenizer.encode("a\u3000\n<l> <r>\t\u00A0b"), (Ids{'a', 258, ' ', 260, 'b'}));
  EXPECT_EQ(tokenizer.encode(" <l>", kPlainText), (Ids{' ', '<', 'l', '>'}));
  EXPECT_EQ(tokenizer.decode(Ids{257, 258, 259, 260}), "<é><r>");
}

TEST(Folder, NormalizedAddedTokensMatchAfterNfc) {
  TinyFolder folder = byte_level_folder();
  folder.normalizer = R"({"type": "NFC"})";
  folder.added_tokens = R"([{"id": 256, "content": "<é>", "normalized": true}])";
  EXPECT_EQ(folder.load().tokenizer.encode("<e\u0301>e\u0301"), (Ids{256, 0xC3, 0xA9}));
}

TEST(Folder, Llama2StyleAgreesWithItsGguf) {
  const Tokenizer json = sentencepiece_folder().load().tokenizer;
  const Tokenizer gguf = load_text_model(sentencepiece_gguf({"▁a", "ab", "▁", "a", "b"})).tokenizer;
  for (const char* text : {"", "ab bab", "  a\n日", "<s>a</s> a"}) {
    EXPECT_EQ(json.encode(text), gguf.encode(text));
    EXPECT_EQ(json.decode(json.encode(text, kPlainText)), text);
  }
}

TEST(Folder, MetaspaceAddsASpaceOnlyWhereItsSchemeSays) {
  const auto encode = [](std::string_view scheme, std::string_view text) {
    TinyFolder folder = sentencepiece_folder();
    folder.normalizer = "null";
    folder.pre_tokenizer = fmt::format(
        R"({{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "{}", "split": false}})",
        scheme);
    return folder.load().tokenizer.encode(text);
  };
  EXPECT_EQ(encode("first", "a</s>a"), (Ids{1, 259, 2, 262}));
  EXPECT_EQ(encode("first", " a"), (Ids{1, 259}));
  EXPECT_EQ(encode("first", "<s>a"), (Ids{1, 262}));
  EXPECT_EQ(encode("always", "a</s>a"), (Ids{1, 259, 2, 259}));
  EXPECT_EQ(encode("never", "a a"), (Ids{1, 262, 259}));
}

TEST(Folder, SettingsFilesAddTokensBosAndEnds) {
  TinyFolder folder = byte_level_folder();
  folder.files = {{"config.json", R"({"eos_token_id": 7, "text_config": {"eos_token_id": [6]}})"},
                  {"generation_config.json", R"({"eos_token_id": [8, 9]})"},
                  {"tokenizer_config.json", R"({"add_bos_token": true, "bos_token": "<b>",
                       "eos_token": {"content": "<e>"}, "added_tokens_decoder": {
                         "256": {"content": "<b>", "special": true},
                         "257": {"content": "<e>", "special": true}}})"}};
  const Tokenizer tokenizer = folder.load().tokenizer;
  EXPECT_EQ(tokenizer.encode("a<e>"), (Ids{256, 'a', 257}));
  for (const TokenId id : {6, 7, 8, 9, 257}) EXPECT_TRUE(tokenizer.is_end(id));
  EXPECT_FALSE(tokenizer.is_end(256));
}

TEST(Folder, RefusesWhatItDoesNotKnowByName) {
  using F = TinyFolder;
  EXPECT_TRUE(folder_refused(&F::model_options, R"("type": "Unigram")", "Unigram"));
  EXPECT_TRUE(folder_refused(&F::model_options, R"("end_of_word_suffix": "</w>")", "</w>"));
  EXPECT_TRUE(folder_refused(&F::normalizer, R"({"type": "Nmt"})", "Nmt"));
  EXPECT_TRUE(folder_refused(&F::pre_tokenizer, R"({"type": "Whitespace"})", "Whitespace"));
  EXPECT_TRUE(folder_refused(&F::pre_tokenizer, "null", "pre_tokenizer"));
  EXPECT_TRUE(folder_refused(&F::pre_tokenizer, R"({"type": "Sequence", "pretokenizers":
      [{"type": "ByteLevel"}, {"type": "Metaspace"}]})",
                             "Metaspace"));
  EXPECT_TRUE(folder_refused(&F::post_processor, R"({"type": "Novelty"})", "Novelty"));
  EXPECT_TRUE(folder_refused(&F::decoder, R"({"type": "WordPiece"})", "WordPiece"));
}

TEST(Folder, RefusesWrongTypesAndIds) {
  using F = TinyFolder;
  EXPECT_TRUE(folder_refused(&F::merges, "7", "model.merges must be a list"));
  EXPECT_TRUE(folder_refused(&F::merges, R"([["a", 1]])", "merges[0][1] must be a string"));
  EXPECT_TRUE(folder_refused(&F::merges, R"(["a b"])", "lacks"));
  EXPECT_TRUE(folder_refused(&F::normalizer, "[]", "normalizer must be an object"));
  EXPECT_TRUE(folder_refused(&F::added_tokens, R"([{"id": 5, "content": "x"}])", "the id of"));
  for (const char* id : {"-1", "2000000000", "18446744073709551615"}) {
    EXPECT_TRUE(folder_refused(&F::added_tokens, fmt::format(R"([{{"id": {}}}])", id), "range"));
  }
  EXPECT_TRUE(file_refused("tokenizer.json", "{}", "model.type is missing"));
  EXPECT_TRUE(file_refused("tokenizer.json",
                           R"({"model": {"merges": [], "vocab": {"a": 0, "b": 0}}})", "same id"));
  EXPECT_TRUE(file_refused("config.json", R"({"eos_token_id": 2.5})", "integer"));
  EXPECT_TRUE(file_refused("config.json", R"({"eos_token_id": "2"})", "integer"));
  EXPECT_TRUE(file_refused("tokenizer_config.json", R"({"chat_template": 1})", "string"));
}

TEST(Folder, NamesWhatIsMissing) {
  const TemporaryFolder empty;
  EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"has no tokenizer.json"},
                         [&] { load_text_model(empty.path()); }));
  EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"x.gguf", "no such file"},
                         [&] { load_text_model(empty.path() / "x.gguf"); }));
}

}  // namespace
}  // namespace hearth
