#include "gateway/chat/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "gateway/text/unicode.h"

namespace hearth::jinja {
namespace {

bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

bool ends_line(char32_t character) {
  return std::u32string_view(U"\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029").find(character) != kNowhere;
}

std::string_view strip_while(std::string_view text, Side side, FunctionRef<bool(char32_t)> test) {
  while (side != Side::kRight && !text.empty() && test(character_at(text, 0))) {
    text.remove_prefix(next_character(text, 0));
  }
  while (side != Side::kLeft && !text.empty()) {
    const size_t last = previous_character(text, text.size());
    if (!test(character_at(text, last))) break;
    text = text.substr(0, last);
  }
  return text;
}

void split_at_spaces(std::string_view text, int64_t limit, Side from, PieceVisitor visit) {
  for (text = strip(text, from); !text.empty(); --limit) {
    if (limit == 0) return visit(text);
    const std::string_view rest =
        strip_while(text, from, [](char32_t character) { return !is_python_space(character); });
    visit(from == Side::kLeft ? text.substr(0, text.size() - rest.size())
                              : text.substr(rest.size()));
    text = strip(rest, from);
  }
}

}  // namespace

bool is_python_space(char32_t character) {
  if (character <= 0x85) {
    return (character >= '\t' && character <= '\r') || (character >= 0x1C && character <= ' ') ||
           character == 0x85;
  }
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(character));
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

bool is_python_printable(char32_t character) {
  // The categories of separators and controls come last.
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(character));
  return character == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

size_t count_characters(std::string_view text) {
  return text.size() - std::count_if(text.begin(), text.end(), is_continuation);
}

size_t next_character(std::string_view text, size_t offset) {
  ++offset;
  while (offset < text.size() && is_continuation(text[offset])) ++offset;
  return offset;
}

size_t previous_character(std::string_view text, size_t offset) {
  --offset;
  while (offset > 0 && is_continuation(text[offset])) --offset;
  return offset;
}

char32_t character_at(std::string_view text, size_t offset) {
  text.remove_prefix(offset);
  return static_cast<uint8_t>(text[0]) < 0x80 ? text[0] : take_character(text);
}

size_t find_first(std::string_view text, std::string_view part, size_t from) {
  if (from + part.size() > text.size()) return kNowhere;
  if (part.empty()) return from;
  // Unlike string_view::find, this takes linear time at worst.
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? kNowhere : static_cast<const char*>(found) - text.data();
}

size_t find_last(std::string_view text, std::string_view part) {
  const size_t found =
      find_first(std::string(text.rbegin(), text.rend()), std::string(part.rbegin(), part.rend()));
  return found == kNowhere ? kNowhere : text.size() - found - part.size();
}

std::string_view strip(std::string_view text, Side side,
                       std::optional<std::string_view> characters) {
  if (!characters) return strip_while(text, side, [](char32_t c) { return is_python_space(c); });
  std::vector<char32_t> set;
  while (!characters->empty()) set.push_back(take_character(*characters));
  std::sort(set.begin(), set.end());
  return strip_while(text, side,
                     [&set](char32_t c) { return std::binary_search(set.begin(), set.end(), c); });
}

Text part_of(const Text& text, std::string_view part) {
  const size_t begin = part.data() - text.view().data();
  return text.slice(begin, begin + part.size());
}

void split(std::string_view text, std::optional<std::string_view> separator, int64_t limit,
           Side from, PieceVisitor visit) {
  limit = std::max<int64_t>(limit, -1);
  if (!separator) return split_at_spaces(text, limit, from, visit);
  if (separator->empty()) bad_input("the separator is empty");
  if (from == Side::kRight) {
    const std::string reversed(text.rbegin(), text.rend());
    return split(reversed, std::string(separator->rbegin(), separator->rend()), limit, Side::kLeft,
                 [&](std::string_view piece) {
                   const size_t end = text.size() - (piece.data() - reversed.data());
                   visit(text.substr(end - piece.size(), piece.size()));
                 });
  }
  for (; limit != 0; --limit) {
    const size_t found = find_first(text, *separator);
    if (found == kNowhere) break;
    visit(text.substr(0, found));
    text.remove_prefix(found + separator->size());
  }
  visit(text);
}

void split_lines(std::string_view text, bool keep_ends, PieceVisitor visit) {
  while (!text.empty()) {
    const std::string_view rest =
        strip_while(text, Side::kLeft, [](char32_t character) { return !ends_line(character); });
    if (rest.empty()) return visit(text);
    const size_t end = text.size() - rest.size();
    const size_t next = rest.starts_with("\r\n") ? end + 2 : next_character(text, end);
    visit(text.substr(0, keep_ends ? next : end));
    text.remove_prefix(next);
  }
}

Text replace(const Text& text, std::string_view old, const Text& with, int64_t limit,
             Budget& budget) {
  Text result;
  size_t done = 0;
  size_t from = 0;
  for (limit = std::max<int64_t>(limit, -1); limit != 0; --limit) {
    const size_t found = find_first(text.view(), old, from);
    if (found == kNowhere) break;
    budget.copy(with.footprint());
    result.append(text, done, found);
    result.append(with);
    done = found + old.size();
    from = old.empty() ? next_character(text.view(), found) : done;
  }
  result.append(text, done, text.size());
  return result;
}

void append_rewritten(const Text& text, Text& out,
                      FunctionRef<void(char32_t, size_t offset, std::string&)> rewrite) {
  size_t done = 0;
  std::string written;
  for (size_t at = 0; at < text.size(); at = next_character(text.view(), at)) {
    rewrite(character_at(text.view(), at), at, written);
    if (written.empty()) continue;
    out.append(text, done, at);
    out.append(written, text.origin_at(at));
    written.clear();
    done = next_character(text.view(), at);
  }
  out.append(text, done, text.size());
}

Text escape_html(const Text& text) {
  Text escaped;
  append_rewritten(text, escaped, [](char32_t character, size_t, std::string& out) {
    if (character == '&') out = "&amp;";
    if (character == '<') out = "&lt;";
    if (character == '>') out = "&gt;";
    if (character == '"') out = "&#34;";
    if (character == '\'') out = "&#39;";
  });
  return escaped;
}

}  // namespace hearth::jinja
