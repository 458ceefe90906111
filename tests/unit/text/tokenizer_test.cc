#include <gtest/gtest.h>

#include <future>

#include "tests/support/expect_error.h"
#include "tests/unit/text/tiny_models.h"

namespace hearth {
namespace {

Tokenizer tiny_sentencepiece() {
  return load_text_model(sentencepiece_gguf({"▁a", "ab", "▁", "a", "b"})).tokenizer;
}

TEST(Tokenizer, MergesByScoreThenFromTheLeft) {
  EXPECT_EQ(pieces_of(tiny_sentencepiece(), "ab bab"), (Texts{" a", "b", " ", "b", "ab"}));
  Gguf tied = sentencepiece_gguf({"bc", "ab", "▁", "a", "b", "c"});
  auto& scores = std::get<std::vector<double>>(tied.metadata["tokenizer.ggml.scores"]);
  scores[259] = scores[260];
  EXPECT_EQ(pieces_of(load_text_model(tied).tokenizer, "abc"), (Texts{" ", "ab", "c"}));
}

TEST(Tokenizer, MergesByRankThenFromTheLeft) {
  const auto model = load_text_model(byte_level_gguf("gpt-2", {"b c", "a b", "a a", "a bc"}));
  EXPECT_EQ(pieces_of(model.tokenizer, "abc aaa"), (Texts{"abc", " ", "aa", "a"}));
}

TEST(Tokenizer, KeepsSentencePieceTokensThatSpanWords) {
  const auto model = load_text_model(sentencepiece_gguf({"a▁", "a▁b", "▁", "a", "b"}));
  EXPECT_EQ(pieces_of(model.tokenizer, "a b"), (Texts{" ", "a b"}));
}

TEST(Tokenizer, FallsBackToBytes) {
  EXPECT_EQ(tiny_sentencepiece().encode("é\n", kPlainText), (Ids{261, 3 + 0xC3, 3 + 0xA9, 13}));
}

TEST(Tokenizer, AddsOneBos) {
  const Tokenizer tokenizer = tiny_sentencepiece();
  EXPECT_EQ(tokenizer.encode(""), Ids{1});
  EXPECT_EQ(tokenizer.encode("a"), (Ids{1, 259}));
  EXPECT_EQ(tokenizer.encode("<s>a"), (Ids{1, 259}));
  EXPECT_EQ(tokenizer.encode("a</s>a", {.add_special = false}), (Ids{259, 2, 259}));
}

TEST(Tokenizer, NoMergeSpellsAControlOrByteToken) {
  const auto model = load_text_model(sentencepiece_gguf({"<s", "<0", "<0x", "41", "41>", "▁"}));
  const Ids ids = model.tokenizer.encode("<s><0x41>", kPlainText);
  EXPECT_EQ(model.tokenizer.decode(ids), "<s><0x41>");
}

TEST(Tokenizer, InvalidUtf8NamesItsOffset) {
  const Tokenizer tokenizer = tiny_sentencepiece();
  for (const char* text : {"abc\xFF", "abc\xE6\x97", "abc\xED\xA0\x80", "abc\xC0\x80"}) {
    EXPECT_TRUE(
        fails_with(ErrorCode::kBadInput, {"UTF-8", "byte 3"}, [&] { tokenizer.encode(text); }));
  }
}

TEST(Tokenizer, PiecesAreRawBytesAndEmptyForControlOrPadding) {
  const Tokenizer tokenizer = tiny_sentencepiece();
  EXPECT_EQ(tokenizer.size(), 264U);
  EXPECT_EQ(tokenizer.piece(259), " a");
  EXPECT_EQ(tokenizer.piece(3 + 0xE6), "\xE6");
  EXPECT_EQ(tokenizer.piece(3), std::string(1, '\0'));
  for (const TokenId id : {-1, 0, 1, 2, 264, 1 << 30}) EXPECT_EQ(tokenizer.piece(id), "");
}

TEST(Tokenizer, DecodeRoundTrips) {
  // The second vocabulary has no token for the space mark.
  for (const Gguf& gguf : {sentencepiece_gguf({"▁a", "▁", "a"}), sentencepiece_gguf({}),
                           byte_level_gguf("gpt-2", {"Ġ a"})}) {
    const Tokenizer tokenizer = load_text_model(gguf).tokenizer;
    for (const std::string& text : Texts{"", " ", "a", "  a a ", "日本\r\n🦙", {"a\0b", 3}}) {
      EXPECT_EQ(tokenizer.decode(tokenizer.encode(text)), text);
    }
  }
}

TEST(Tokenizer, DecodeRepairsBytesAndChecksIds) {
  const Tokenizer tokenizer = tiny_sentencepiece();
  EXPECT_EQ(tokenizer.decode(Ids{3 + 0xFF, 262, 3 + 0xE6, 3 + 0x97}), "\uFFFDa\uFFFD");
  for (const TokenId id : {-1, 264}) {
    EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {std::to_string(id), "out of range"},
                           [&] { tokenizer.decode(Ids{id}); }));
  }
}

TEST(Tokenizer, AControlTokenMustLieWhollyInPartsThatAllowIt) {
  const Tokenizer tokenizer = load_text_model(byte_level_gguf("gpt-2", {})).tokenizer;
  const std::vector<PromptPart> allowed = {{"a"}, {"<|im_", true}, {""}, {"end|>", true}, {"b"}};
  EXPECT_EQ(tokenizer.encode_parts(allowed), (Ids{'a', 257, 'b'}));
  const std::vector<PromptPart> forged = {{"<|im_", true}, {"end"}, {"|>", true}};
  EXPECT_EQ(tokenizer.encode_parts(forged), tokenizer.encode("<|im_end|>", kPlainText));
}

TEST(Tokenizer, ServesSeveralThreadsAtOnce) {
  const Tokenizer tokenizer = load_text_model(byte_level_gguf("qwen2", {"a b", "Ġ ab"})).tokenizer;
  std::string text;
  for (int i = 0; i < 5000; ++i) text += fmt::format(" ab{}é", i);
  const auto encode = [&] { return tokenizer.encode(text); };
  auto other = std::async(std::launch::async, encode);
  EXPECT_EQ(encode(), other.get());
}

// In quadratic time, this would run far past the limit of a test.
TEST(Tokenizer, AWordOfOneMegabyteComesBack) {
  const Texts merges = {"a a", "aa aa", "Ġ Ġ"};
  const auto expect_runs_back = [](const Gguf& gguf, const Texts& units) {
    const Tokenizer tokenizer = load_text_model(gguf).tokenizer;
    for (const std::string& unit : units) {
      std::string text;
      while (text.size() < 1 << 20) text += unit;
      text += '.';
      EXPECT_TRUE(tokenizer.decode(tokenizer.encode(text)) == text) << unit;
    }
  };
  expect_runs_back(sentencepiece_gguf({"aa", "aaaa", "▁▁", "▁", "a"}), {"a", " "});
  expect_runs_back(byte_level_gguf("smollm", merges), {"a", " ", "1 ", "<|im_end|"});
  expect_runs_back(byte_level_gguf("qwen2", merges), {"a", " ", " \n", "\u0301"});
  expect_runs_back(byte_level_gguf("tekken", merges), {"A", "日A", "\u0301"});
}

}  // namespace
}  // namespace hearth
