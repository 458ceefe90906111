// Unicode's full case mappings, which Python uses, from the simple ones that utf8proc has.

#include <utf8proc.h>

#include <array>

#include "gateway/chat/jinja/strings.h"
#include "gateway/text/unicode.h"

namespace hearth::jinja {
namespace {

constexpr int32_t kDottedCapitalI = 0x130;
constexpr int32_t kCapitalSigma = 0x3A3;
constexpr int32_t kFinalSigma = 0x3C2;

bool is_cased(int32_t character) {
  const utf8proc_category_t category = utf8proc_category(character);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT) ||
         utf8proc_toupper(character) != character || utf8proc_tolower(character) != character ||
         character == U'ª' || character == U'º';
}

bool is_case_ignorable(int32_t character) {
  const utf8proc_category_t category = utf8proc_category(character);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
         category == UTF8PROC_CATEGORY_SK ||
         std::u32string_view(U"'.:·\u0387\u2018\u2019").find(character) != kNowhere;
}

bool ends_word(std::string_view text, size_t offset) {
  for (size_t at = next_character(text, offset); at < text.size(); at = next_character(text, at)) {
    if (is_case_ignorable(character_at(text, at))) continue;
    if (is_cased(character_at(text, at))) return false;
    break;
  }
  while (offset > 0) {
    offset = previous_character(text, offset);
    if (!is_case_ignorable(character_at(text, offset))) return is_cased(character_at(text, offset));
  }
  return false;
}

void append_lower(int32_t character, std::string& out) {
  if (character == kDottedCapitalI) {
    out += "i\u0307";
  } else {
    append_utf8(utf8proc_tolower(character), out);
  }
}

// A letter that folds to several, such as ß, has their capitals.
void append_capital(int32_t character, bool title, std::string& out) {
  std::array<int32_t, 4> folded{};
  const auto count =
      utf8proc_decompose_char(character, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || utf8proc_category(character) == UTF8PROC_CATEGORY_LU) {
    return append_utf8(title ? utf8proc_totitle(character) : utf8proc_toupper(character), out);
  }
  if (title && (character == U'ŉ' || (character >= 0x1F80 && character <= 0x1FFF))) {
    bad_input("the title case of U+{:04X} is not supported", character);  // They are irregular.
  }
  for (int i = 0; i < count; ++i) {
    append_utf8(title && i > 0 ? folded[i] : utf8proc_toupper(folded[i]), out);
  }
}

bool precedes_jinja_word(char32_t character) {
  return is_python_space(character) || std::u32string_view(U"-({[<").find(character) != kNowhere;
}

}  // namespace

Text change_case(const Text& text, Casing casing) {
  Text result;
  bool starts_word = casing != Casing::kLower;
  size_t context = 0;  // The filter lowers the rest of a word without its first letter.
  append_rewritten(text, result, [&](char32_t character, size_t at, std::string& out) {
    if (starts_word) {
      append_capital(character, casing == Casing::kTitle || casing == Casing::kCapitalized, out);
      if (casing == Casing::kJinjaTitle) context = next_character(text.view(), at);
    } else if (character == kCapitalSigma && ends_word(text.view().substr(context), at - context)) {
      append_utf8(kFinalSigma, out);
    } else {
      append_lower(character, out);
    }
    starts_word = casing == Casing::kUpper || (casing == Casing::kTitle && !is_cased(character)) ||
                  (casing == Casing::kJinjaTitle && precedes_jinja_word(character));
  });
  return result;
}

}  // namespace hearth::jinja
