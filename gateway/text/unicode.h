#pragma once

#include <string>
#include <string_view>

#include "common/base/text_encoding.h"

namespace hearth {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

// Invalid UTF-8 is bad input. `name` is for the error.
void require_utf8(std::string_view text, std::string_view name);

// Appends `bytes` to `out`, with U+FFFD for what is invalid. Returns the unfinished character at
// the end of `bytes`, which is not appended.
std::string_view append_repaired_utf8(std::string_view bytes, std::string& out);

// Removes the first character of `text`, which must not be empty. Invalid bytes read as U+FFFD.
char32_t take_character(std::string_view& text);

// These take valid UTF-8. White space is Unicode's property of that name.
std::string_view trim_left(std::string_view text);
std::string_view trim_right(std::string_view text);
std::string to_nfc(std::string_view text);
std::string to_nfkc(std::string_view text);
std::string to_lowercase(std::string_view text);  // Each character on its own.

// A word's characters are letters, marks, digits and the likes of an underscore.
bool starts_with_word(std::string_view text);
bool ends_with_word(std::string_view text);

// `from` must not be empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace hearth
