#include <gtest/gtest.h>

#include <cmath>

#include "tests/support/expect_error.h"
#include "tests/unit/text/tiny_models.h"

namespace hearth {
namespace {

testing::AssertionResult gguf_refused(Gguf gguf, const std::string& key, Gguf::Value value,
                                      std::string_view word) {
  gguf.metadata["tokenizer.ggml." + key] = std::move(value);
  return fails_with(ErrorCode::kBadInput, {"tiny.gguf", word}, [&] { load_text_model(gguf); });
}

TEST(GgufVocabulary, EachPreTokenizerGroupsDigitsItsOwnWay) {
  const Texts merges = {"1 2", "3 4", "12 34", "12 3", "Ġ 1234"};
  const auto split = [&](const std::string& name) {
    return pieces_of(load_text_model(byte_level_gguf(name, merges)).tokenizer, " 1234");
  };
  EXPECT_EQ(split("gpt-2"), Texts{" 1234"});
  EXPECT_EQ(split("llama-bpe"), (Texts{" ", "123", "4"}));
  EXPECT_EQ(split("falcon"), (Texts{" ", "123", "4"}));
  EXPECT_EQ(split("smollm"), (Texts{" ", "1", "2", "3", "4"}));
  EXPECT_EQ(split("qwen2"), (Texts{" ", "1", "2", "3", "4"}));
}

TEST(GgufVocabulary, Llama3AddsBosAndPrefersWholeWords) {
  const Texts merges = {"b c", "a b", "ab c"};
  EXPECT_EQ(load_text_model(byte_level_gguf("llama-bpe", merges)).tokenizer.encode("abc"),
            (Ids{258, 261}));
  EXPECT_EQ(load_text_model(byte_level_gguf("gpt-2", merges)).tokenizer.encode("abc"),
            (Ids{'a', 259}));
}

TEST(GgufVocabulary, Qwen2ComposesCharacters) {
  EXPECT_EQ(load_text_model(byte_level_gguf("qwen2", {})).tokenizer.encode("e\u0301"),
            (Ids{0xC3, 0xA9}));
}

TEST(GgufVocabulary, OnlyTheArchitectureCanStandInForAMissingPreTokenizer) {
  Gguf gguf = byte_level_gguf("", {"Ġ !"});
  gguf.metadata.erase("tokenizer.ggml.pre");
  gguf.metadata["general.architecture"] = std::string("falcon");
  EXPECT_EQ(pieces_of(load_text_model(gguf).tokenizer, " !"), (Texts{" ", "!"}));
  gguf.metadata["general.architecture"] = std::string("llama");
  EXPECT_TRUE(
      fails_with(ErrorCode::kBadInput, {"tokenizer.ggml.pre"}, [&] { load_text_model(gguf); }));
}

TEST(GgufVocabulary, FollowsTheFlagsForPrefixesAndEnds) {
  Gguf gguf = sentencepiece_gguf({"▁", "a", "b"});
  gguf.metadata["tokenizer.ggml.add_bos_token"] = false;
  gguf.metadata["tokenizer.ggml.add_eos_token"] = true;
  gguf.metadata["tokenizer.ggml.add_space_prefix"] = false;
  gguf.metadata["tokenizer.ggml.eot_token_id"] = int64_t{10};
  gguf.metadata["tokenizer.ggml.eom_token_id"] = int64_t{11};
  const Tokenizer tokenizer = load_text_model(gguf).tokenizer;
  EXPECT_EQ(tokenizer.encode("a"), (Ids{260, 2}));
  EXPECT_EQ(tokenizer.decode(tokenizer.encode(" a")), " a");
  for (const TokenId id : {2, 10, 11}) EXPECT_TRUE(tokenizer.is_end(id));
  for (const TokenId id : {-1, 1, 12}) EXPECT_FALSE(tokenizer.is_end(id));
}

TEST(GgufVocabulary, AddedTokensWithTheUsualTextsEndGeneration) {
  Gguf gguf = sentencepiece_gguf({"<|eot_id|>", "<end_of_turn>", "<eos>", "<other>"});
  auto& types = std::get<std::vector<int64_t>>(gguf.metadata["tokenizer.ggml.token_type"]);
  types[259] = types[262] = 3;
  types[260] = 4;
  const Tokenizer tokenizer = load_text_model(gguf).tokenizer;
  for (const TokenId id : {259, 260}) EXPECT_TRUE(tokenizer.is_end(id));
  for (const TokenId id : {261, 262}) EXPECT_FALSE(tokenizer.is_end(id));
  EXPECT_EQ(tokenizer.piece(260), "");
}

TEST(GgufVocabulary, UserDefinedTokensAlwaysMatchAndUnusedOnesNever) {
  Gguf gguf = sentencepiece_gguf({"<x>", "ab", "▁", "a", "b"});
  auto& types = std::get<std::vector<int64_t>>(gguf.metadata["tokenizer.ggml.token_type"]);
  types[259] = 4;
  types[260] = 5;
  const Tokenizer tokenizer = load_text_model(gguf).tokenizer;
  const Ids ids = tokenizer.encode("ab<x>b", kPlainText);
  EXPECT_EQ(ids, (Ids{261, 262, 263, 259, 261, 263}));
  EXPECT_EQ(tokenizer.decode(ids), "ab<x>b");
  EXPECT_EQ(tokenizer.piece(260), "");
}

TEST(GgufVocabulary, WorksWithoutTokenTypes) {
  Gguf gguf = sentencepiece_gguf({"▁"});
  gguf.metadata.erase("tokenizer.ggml.token_type");
  const Tokenizer tokenizer = load_text_model(gguf).tokenizer;
  EXPECT_EQ(tokenizer.encode("\n</s>"), (Ids{1, 259, 13, 2}));
  EXPECT_EQ(tokenizer.decode(Ids{1, 259, 13, 2}), "\n");
}

TEST(GgufVocabulary, RefusesWhatItDoesNotKnowByName) {
  const Gguf bytes = byte_level_gguf("gpt-2", {});
  EXPECT_TRUE(gguf_refused(bytes, "model", std::string("t5"), "'t5'"));
  EXPECT_TRUE(gguf_refused(bytes, "pre", std::string("novelty"), "'novelty'"));
  EXPECT_TRUE(gguf_refused(sentencepiece_gguf({}), "metaspace.prepend_scheme", std::string("last"),
                           "'last'"));
}

TEST(GgufVocabulary, RefusesDamage) {
  const Gguf bytes = byte_level_gguf("gpt-2", {});
  EXPECT_TRUE(
      gguf_refused(byte_level_gguf("llama-bpe", {}), "bos_token_id", int64_t{259}, "out of range"));
  EXPECT_TRUE(gguf_refused(bytes, "tokens", Texts{}, "empty"));
  EXPECT_TRUE(gguf_refused(bytes, "tokens", true, "wrong type"));
  EXPECT_TRUE(gguf_refused(bytes, "merges", Texts{"ab"}, "two tokens"));
  EXPECT_TRUE(gguf_refused(bytes, "merges", Texts{"a b"}, "join to a third"));
  const Gguf characters = sentencepiece_gguf({"a"});
  EXPECT_TRUE(gguf_refused(characters, "scores", std::vector<double>(3), "3 entries"));
  EXPECT_TRUE(gguf_refused(characters, "scores", std::vector<double>(260, NAN), "NaN"));
}

}  // namespace
}  // namespace hearth
