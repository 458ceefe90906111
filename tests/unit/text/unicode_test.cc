#include "gateway/text/unicode.h"

#include <gtest/gtest.h>

#include "gateway/text/pattern.h"
#include "tests/support/expect_error.h"

namespace hearth {
namespace {

std::string bracket_matches(std::string_view pattern, std::string_view text) {
  std::string matches;
  Pattern(pattern).for_each_match(text, [&](size_t begin, size_t end) {
    matches += fmt::format("[{}]", text.substr(begin, end - begin));
  });
  return matches;
}

TEST(Nfc, ReordersAndComposes) {
  EXPECT_EQ(to_nfc("a\u0302\u0323 \u212B \u1100\u1161\u11A8"), "\u1EAD \u00C5 \uAC01");
  EXPECT_EQ(to_nfc("\u0958"), "\u0915\u093C");
  EXPECT_EQ(to_nfc("\uAC00\u11A7"), "\uAC00\u11A7");
}

TEST(Nfc, SortsAMegabyteOfMarks) {
  std::string mixed;
  std::string below;
  std::string above;
  while (mixed.size() < 1 << 20) {
    mixed += "\u0301\u0323";
    below += "\u0323";
    above += "\u0301";
  }
  EXPECT_TRUE(to_nfc(mixed) == below + above);
}

TEST(Pattern, WhiteSpaceIsUnicodes) {
  EXPECT_EQ(bracket_matches(R"(\s+)", "\u0085\u3000\u180E\x1C\v"), "[\u0085\u3000][\v]");
  EXPECT_EQ(bracket_matches(R"([^\s])", " \u180E"), "[\u180E]");
  EXPECT_EQ(bracket_matches(R"(\S)", " \u180E"), "[\u180E]");
}

TEST(Pattern, HandlesEmptyMatchesLinesAndLiterals) {
  EXPECT_EQ(bracket_matches("a*", "日a"), "[][a]");
  EXPECT_EQ(bracket_matches(".$", "ab\ncd"), "[b][d]");
  EXPECT_EQ(bracket_matches(literal_pattern(R"([.\s}+)"), R"(a[.\s}+)"), R"([[.\s}+])");
}

TEST(Pattern, OutgrowsTheJitStack) {
  const std::string text(20'000, 'a');
  EXPECT_TRUE(bracket_matches("(?:a|b)+", text) == "[" + text + "]");
}

TEST(Pattern, RefusesRunawayBacktracking) {
  EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"cannot split"},
                         [] { bracket_matches("(a|aa)+$", std::string(100, 'a') + "!"); }));
}

TEST(Pattern, RefusesSyntaxThatEnginesReadDifferently) {
  for (const char* pattern : {R"(\w)", R"(\h)", R"(\p{Alpha})", "[a[^b]]", "[[a]-c]", "[a&&b]",
                              "[a", "(", "a\\", R"(\p{)"}) {
    EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"pattern"}, [&] {
      bracket_matches(pattern, "a");
    })) << pattern;
  }
}

}  // namespace
}  // namespace hearth
