#include "gateway/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "common/base/error.h"
#include "common/base/utf8.h"

namespace hearth {
namespace {

bool is_white_space(char32_t character) {
  if ((character >= '\t' && character <= '\r') || character == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(character));
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP;
}

int combining_class(int32_t character) { return utf8proc_get_property(character)->combining_class; }

// utf8proc_decompose would do this too, but it takes quadratic time to sort a run of marks.
std::vector<int32_t> decompose(std::string_view text, int options) {
  constexpr size_t kMaxCharacters = size_t{1} << 29;  // As UTF-8, they fit in 2 GiB.
  std::vector<int32_t> characters;
  while (!text.empty()) {
    if (characters.size() >= kMaxCharacters) bad_input("the text is too long once normalized");
    std::array<int32_t, 18> parts{};  // The longest decomposition is that of U+FDFA.
    const auto count =
        utf8proc_decompose_char(static_cast<int32_t>(take_character(text)), parts.data(),
                                parts.size(), static_cast<utf8proc_option_t>(options), nullptr);
    characters.insert(characters.end(), parts.begin(), parts.begin() + count);
  }
  for (auto run = characters.begin(); run != characters.end();) {
    run = std::find_if(run, characters.end(), combining_class);
    const auto run_end = std::find_if_not(run, characters.end(), combining_class);
    std::ranges::stable_sort(run, run_end, {}, combining_class);
    run = run_end;
  }
  return characters;
}

std::string compose(std::vector<int32_t> characters) {
  // This vowel combines with nothing, but utf8proc deletes it after a Hangul syllable.
  constexpr int32_t kHangulOYae = 0x11A7;
  constexpr auto kCompose = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  std::string composed;
  for (auto start = characters.begin(); start != characters.end();) {
    const auto end = std::find(start + 1, characters.end(), kHangulOYae);
    const auto count = utf8proc_normalize_utf32(&*start, end - start, kCompose);
    std::for_each_n(start, count, [&](int32_t character) { append_utf8(character, composed); });
    start = end;
  }
  return composed;
}

std::string_view last_character(std::string_view text) {
  size_t start = text.empty() ? 0 : text.size() - 1;
  while (start > 0 && (text[start] & 0xC0) == 0x80) --start;
  return text.substr(start);
}

}  // namespace

void require_utf8(std::string_view text, std::string_view name) {
  if (const auto offset = find_invalid_utf8(text)) {
    bad_input("{} is not valid UTF-8: it goes wrong at byte {}", name, *offset);
  }
}

std::string_view append_repaired_utf8(std::string_view bytes, std::string& out) {
  while (!bytes.empty()) {
    const Utf8Prefix prefix = utf8_prefix(bytes);
    if (prefix.kind == Utf8Prefix::Kind::kIncomplete) break;
    const bool valid = prefix.kind == Utf8Prefix::Kind::kCharacter;
    out += valid ? bytes.substr(0, prefix.bytes) : kReplacementCharacter;
    bytes.remove_prefix(prefix.bytes);
  }
  return bytes;
}

char32_t take_character(std::string_view& text) {
  const Utf8Prefix prefix = utf8_prefix(text);
  int32_t character = 0xFFFD;
  if (prefix.kind == Utf8Prefix::Kind::kCharacter) {
    utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), prefix.bytes, &character);
  }
  text.remove_prefix(prefix.bytes);
  return character;
}

std::string_view trim_left(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && is_white_space(take_character(rest))) text = rest;
  return text;
}

std::string_view trim_right(std::string_view text) {
  while (!text.empty()) {
    std::string_view last = last_character(text);
    const size_t length = last.size();
    if (!is_white_space(take_character(last))) break;
    text.remove_suffix(length);
  }
  return text;
}

std::string to_nfc(std::string_view text) {
  // Nothing below U+0300, whose first byte is 0xCC, changes or combines.
  if (std::ranges::all_of(text, [](uint8_t byte) { return byte < 0xCC; })) return std::string(text);
  return compose(decompose(text, UTF8PROC_DECOMPOSE));
}

std::string to_nfkc(std::string_view text) {
  return compose(decompose(text, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT));
}

std::string to_lowercase(std::string_view text) {
  constexpr char32_t kDottedI = 0x130;  // The one capital that becomes two characters.
  std::string lower;
  while (!text.empty()) {
    const char32_t character = take_character(text);
    append_utf8(utf8proc_tolower(static_cast<int32_t>(character)), lower);
    if (character == kDottedI) lower += "\u0307";
  }
  return lower;
}

bool starts_with_word(std::string_view text) {
  if (text.empty()) return false;
  const char32_t character = take_character(text);
  const std::string_view category = utf8proc_category_string(static_cast<int32_t>(character));
  const bool is_joiner = character == 0x200C || character == 0x200D;
  return is_joiner || category[0] == 'L' || category[0] == 'M' || category == "Nd" ||
         category == "Nl" || category == "Pc";
}

bool ends_with_word(std::string_view text) { return starts_with_word(last_character(text)); }

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  result += text;
  return result;
}

}  // namespace hearth
