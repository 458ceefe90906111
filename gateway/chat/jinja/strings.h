#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/function_ref.h"
#include "gateway/chat/jinja/budget.h"
#include "gateway/chat/jinja/text.h"

// Python's operations on strings. Each keeps the origin of the bytes, and takes linear time.
namespace hearth::jinja {

inline constexpr size_t kNowhere = std::string_view::npos;

enum class Side { kLeft, kRight, kBoth };

bool is_python_space(char32_t character);
bool is_python_printable(char32_t character);

size_t count_characters(std::string_view text);

// The offset of the character after, or before, the one at `offset`.
size_t next_character(std::string_view text, size_t offset);
size_t previous_character(std::string_view text, size_t offset);
char32_t character_at(std::string_view text, size_t offset);

// Byte offsets, or kNowhere.
size_t find_first(std::string_view text, std::string_view part, size_t from = 0);
size_t find_last(std::string_view text, std::string_view part);

// Removes white space, or else any of `characters`. The result is a view of `text`.
std::string_view strip(std::string_view text, Side side,
                       std::optional<std::string_view> characters = std::nullopt);

// `part` is a view of `text`.
Text part_of(const Text& text, std::string_view part);

// These visit views of `text`. A negative `limit` is none. Without a separator, runs of white
// space separate. From the right, the last piece comes first.
using PieceVisitor = FunctionRef<void(std::string_view)>;
void split(std::string_view text, std::optional<std::string_view> separator, int64_t limit,
           Side from, PieceVisitor visit);
void split_lines(std::string_view text, bool keep_ends, PieceVisitor visit);

Text replace(const Text& text, std::string_view old, const Text& with, int64_t limit,
             Budget& budget);

// `rewrite` appends to its string what stands for a character, or nothing to keep it.
void append_rewritten(const Text& text, Text& out,
                      FunctionRef<void(char32_t, size_t offset, std::string&)> rewrite);

Text escape_html(const Text& text);

enum class Casing {
  kLower,
  kUpper,
  kCapitalized,
  kTitle,      // str.title: a word is a run of cased letters.
  kJinjaTitle  // The filter: a word starts after a space, a hyphen or an opening bracket.
};
Text change_case(const Text& text, Casing casing);

}  // namespace hearth::jinja
