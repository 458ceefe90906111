#include "gateway/chat/text_stream.h"

#include <gtest/gtest.h>

#include "tests/support/expect_error.h"

namespace hearth {
namespace {

using Stops = std::vector<std::string>;

TEST(TextStream, HoldsACharacterUntilItIsWhole) {
  TextStream stream(Stops{});
  EXPECT_EQ(stream.push("a\xE6\x97").text, "a");
  EXPECT_EQ(stream.push("").text, "");
  EXPECT_EQ(stream.push("\xA5").text, "日");
  EXPECT_EQ(stream.finish().text, "");
}

TEST(TextStream, ReplacesInvalidAndCutCharacters) {
  TextStream stream(Stops{});
  EXPECT_EQ(stream.push("\xFFx\xE6").text, "\uFFFDx");
  EXPECT_EQ(stream.push("y\xF0\x9F").text, "\uFFFDy");
  EXPECT_EQ(stream.finish().text, "\uFFFD");
  EXPECT_FALSE(stream.stopped());
}

TEST(TextStream, StopsAcrossPiecesAndStaysStopped) {
  TextStream stream(Stops{"END"});
  EXPECT_EQ(stream.push("a E").text, "a ");
  EXPECT_FALSE(stream.stopped());
  EXPECT_EQ(stream.push("ND\xE6").text, "");
  EXPECT_TRUE(stream.stopped());
  EXPECT_EQ(stream.push("more").text, "");
  EXPECT_EQ(stream.finish().text, "");
}

TEST(TextStream, StopsInsideAPieceAtTheEarliestStop) {
  EXPECT_EQ(TextStream(Stops{"\n"}).push("!\n").text, "!");
  EXPECT_EQ(TextStream(Stops{"c", "bcd"}).push("abcd").text, "a");
  EXPECT_EQ(TextStream(Stops{"abcd", "bc"}).push("abc").text, "a");
}

TEST(TextStream, ReleasesAFalseStart) {
  TextStream stream(Stops{"END", "本"});
  EXPECT_EQ(stream.push("EN").text, "");
  EXPECT_EQ(stream.push("E").text, "EN");
  EXPECT_EQ(stream.push("朮E").text, "E朮");  // Its first two bytes are those of the stop.
  EXPECT_EQ(stream.finish().text, "E");
}

TEST(TextStream, AgreesWithASearchOfTheWholeText) {
  const std::string stop = "aabaa";
  for (unsigned bits = 0; bits < 1 << 10; ++bits) {
    TextStream stream(Stops{stop});
    std::string text;
    std::string sent;
    for (int i = 0; i < 10; ++i) {
      text += (bits >> i & 1) != 0 ? 'a' : 'b';
      sent += stream.push(text.substr(i)).text;
    }
    ASSERT_EQ(sent + stream.finish().text, text.substr(0, text.find(stop))) << text;
    ASSERT_EQ(stream.stopped(), text.find(stop) != std::string::npos) << text;
  }
}

TEST(TextStream, SeesAStopWithAndWithoutTheControlTokensInIt) {
  for (const auto& [stop, expected] :
       {std::pair("<c>", "ab"), {"b<c>c", "a"}, {"bc", "a"}, {"b<c>x", "abcd"}}) {
    TextStream stream(Stops{stop, "b never"});
    AnswerParts parts = stream.push("ab");
    parts += stream.push_control("<c>");
    parts += stream.push("cd");
    parts += stream.finish();
    EXPECT_EQ(parts.text, expected) << stop;
  }
}

TEST(TextStream, RefusesUnusableStops) {
  EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"empty"}, [] {
    TextStream(Stops{"a", ""}).finish();
  }));
  EXPECT_TRUE(
      fails_with(ErrorCode::kBadInput, {"UTF-8"}, [] { TextStream(Stops{"\x97"}).finish(); }));
}

}  // namespace
}  // namespace hearth
