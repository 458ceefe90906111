#include "gateway/text/text_file.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <fstream>

#include "common/base/file.h"
#include "tests/support/expect_error.h"

namespace hearth {
namespace {

std::string read_as_text(std::string_view bytes) {
  const TemporaryFolder folder;
  std::ofstream(folder.path() / "prompt.txt") << bytes;
  return read_text_file(folder.path() / "prompt.txt");
}

template <typename Unit>
std::string wide_bytes(const Unit* text, bool big_endian) {
  std::string bytes;
  for (const Unit unit : std::basic_string_view(text)) {
    for (size_t i = 0; i < sizeof(Unit); ++i) {
      bytes += static_cast<char>(unit >> 8 * (big_endian ? sizeof(Unit) - 1 - i : i));
    }
  }
  return bytes;
}

TEST(TextFile, ChangesNothingButTheMark) {
  using std::string_literals::operator""s;
  for (const std::string& text :
       {""s, "a"s, " a\r\nb\r\n\n"s, "a\tb\tc\t"s, "a\fb\n"s, "é\uFEFF"s}) {
    EXPECT_EQ(read_as_text(text), text);
    EXPECT_EQ(read_as_text("\uFEFF" + text), text);
  }
}

TEST(TextFile, ConvertsUtf16AndUtf32) {
  for (const bool big_endian : {false, true}) {
    EXPECT_EQ(read_as_text(wide_bytes(u"\uFEFF日🦙\r\n", big_endian)), "日🦙\r\n");
    EXPECT_EQ(read_as_text(wide_bytes(U"\uFEFF日🦙\r\n", big_endian)), "日🦙\r\n");
    EXPECT_EQ(read_as_text(wide_bytes(u"\uFEFF", big_endian)), "");
  }
}

TEST(TextFile, RefusesOtherEncodingsWithTheOffset) {
  const auto refused = [](std::string_view bytes, std::string_view offset) {
    return fails_with(ErrorCode::kBadInput, {"prompt.txt", offset, "save it as UTF-8"},
                      [&] { read_as_text(bytes); });
  };
  EXPECT_TRUE(refused("caf\xE9 au lait", "byte 3"));
  EXPECT_TRUE(refused("\uFEFFcaf\xE9", "byte 6"));
  EXPECT_TRUE(refused(wide_bytes(u"\uFEFFa\xD800z", false), "byte 4"));
  EXPECT_TRUE(refused(wide_bytes(u"\uFEFFa", false) + "b", "byte 4"));
  EXPECT_TRUE(refused(wide_bytes(U"\uFEFF\x110000", true), "byte 4"));
  EXPECT_TRUE(refused(wide_bytes(U"no mark", false), "byte 1"));
  EXPECT_TRUE(refused(wide_bytes(u"no mark", true), "byte 0"));
  EXPECT_TRUE(refused(wide_bytes(u"Привет, мир", false), "byte 13"));
}

TEST(TextFile, ReadsAPipe) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const Descriptor reader(ends[0]);
  write_all(Descriptor(ends[1]).get(), "piped\n", "the pipe");
  EXPECT_EQ(read_text_file(fmt::format("/dev/fd/{}", reader.get())), "piped\n");
}

TEST(TextFile, RefusesAnEndlessFile) {
  EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"67108864"}, [] { read_text_file("/dev/zero"); }));
}

}  // namespace
}  // namespace hearth
