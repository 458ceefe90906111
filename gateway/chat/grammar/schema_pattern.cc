#include "gateway/chat/grammar/schema_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/core.h>
#include <pcre2.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <memory>
#include <utility>

#include "gateway/text/unicode.h"

namespace hearth {
namespace {

// One alternative at the pattern's top level.
struct Branch {
  std::string text;
  bool starts = false, ends = false;  // It has that anchor.

  std::string whole() const {
    return fmt::format("{}{}{}", starts ? "" : ".*", text, ends ? "" : ".*");
  }
};

// Beyond ASCII, xgrammar would no longer keep quotes out of the string.
void append_character(std::string_view& pattern, std::string& out) {
  const auto code = static_cast<uint32_t>(take_character(pattern));
  out += code >= ' ' && code <= '~' ? std::string(1, static_cast<char>(code))
         : code > 0xFFFF            ? fmt::format("\\u{{{:x}}}", code)
                                    : fmt::format("\\u{:04x}", code);
}

// JSON writes these with a backslash, which xgrammar's patterns never do.
bool demands_escape(std::string_view pattern) {
  const auto is_escaped = [](uint32_t code) { return code < ' ' || code == '"' || code == '\\'; };
  if (pattern.size() < 2 || pattern[0] != '\\')
    return is_escaped(static_cast<unsigned char>(pattern[0]));
  if (pattern[1] != 'x' && pattern[1] != 'u')
    return std::string_view("\"\\nrtfvc0").find(pattern[1]) != std::string_view::npos;
  const std::string_view digits = pattern.substr(2, pattern[1] == 'x' ? 2 : 4);
  uint32_t code = ' ';
  std::from_chars(digits.data(), digits.data() + digits.size(), code, 16);
  return is_escaped(code);
}

// `members` follow the bracket that opens it.
bool has_only_escapes(std::string_view members) {
  while (!members.empty() && demands_escape(members)) {
    const bool is_escape = members.size() > 1 && members[0] == '\\';
    members.remove_prefix(std::min<size_t>(members.size(), !is_escape          ? 1
                                                           : members[1] == 'x' ? 4
                                                           : members[1] == 'u' ? 6
                                                                               : 2));
  }
  return members.starts_with(']');
}

// Validators differ on these classes beyond ASCII, so it keeps to what they agree on.
std::string_view narrowed(std::string_view pattern, bool in_class, bool is_negated) {
  if (in_class) return !pattern.starts_with("\\s") ? "" : is_negated ? R"(\s\u0085)" : R"( \t\n\r)";
  return pattern.starts_with("\\s")   ? R"([ \t\n\r])"
         : pattern.starts_with("\\S") ? R"([^\s\u0085])"
         : pattern.starts_with("\\W") ? R"([ -/:-@\[-\^`{-~])"
                                      : "";
}

bool is_beyond_regular(std::string_view pattern) {
  if (pattern.starts_with("(?"))
    return !pattern.starts_with("(?:") &&
           (!pattern.starts_with("(?<") || pattern.starts_with("(?<=") ||
            pattern.starts_with("(?<!"));
  return pattern.size() > 1 && pattern[0] == '\\' &&
         std::string_view("123456789kbBpPAZzG").find(pattern[1]) != std::string_view::npos;
}

}  // namespace

std::optional<std::string> whole_string_pattern(std::string_view pattern) {
  std::string result;
  Branch branch;
  int depth = 0;
  bool in_class = false, is_negated = false, in_count = false;
  while (!pattern.empty()) {
    const char c = pattern[0];
    if ((c == '\\' || !in_class) && is_beyond_regular(pattern)) return std::nullopt;
    if (!in_class && (demands_escape(pattern) || (c == '[' && has_only_escapes(pattern.substr(1)))))
      return std::nullopt;
    if (const std::string_view narrow = narrowed(pattern, in_class, is_negated); !narrow.empty()) {
      branch.text += narrow;
      pattern.remove_prefix(2);
      continue;
    }
    if (c == '\\' && pattern.size() > 1) {
      pattern.remove_prefix(1);
      if (pattern[0] >= ' ' && pattern[0] <= '~') branch.text += '\\';
    } else if (in_class || c == '[') {
      if (!in_class) is_negated = pattern.starts_with("[^");
      in_class = c != ']';
    } else if (c == '^' || c == '$') {
      // Within a branch, an anchor could not simply be dropped.
      const bool is_outermost =
          c == '^' ? branch.text.empty() : pattern.size() == 1 || pattern[1] == '|';
      if (depth > 0 || !is_outermost) return std::nullopt;
      (c == '^' ? branch.starts : branch.ends) = true;
      pattern.remove_prefix(1);
      continue;
    } else if (c == '|' && depth == 0) {
      result += branch.whole() + "|";
      branch = {};
      pattern.remove_prefix(1);
      continue;
    } else if (c == '{' || c == '}') {
      // A brace that is no part of a count stands for itself.
      const bool was_counting =
          std::exchange(in_count, c == '{' && pattern.size() > 1 &&
                                      std::isdigit(static_cast<unsigned char>(pattern[1])) != 0);
      if (!in_count && !was_counting) branch.text += '\\';
    } else {
      depth += c == '(' ? 1 : c == ')' ? -1 : 0;
    }
    append_character(pattern, branch.text);
  }
  return result + branch.whole();
}

std::optional<std::string> pattern_with_length(std::string_view pattern, size_t min,
                                               std::optional<size_t> max) {
  const bool repeats = pattern.ends_with("+$") || pattern.ends_with("*$");
  if (!pattern.starts_with('^') || !repeats) return std::nullopt;
  const std::string_view item = pattern.substr(1, pattern.size() - 3);
  const bool is_class = item.starts_with('[') && item.find(']') + 1 == item.size();
  if (!is_class && item != "." && !(item.size() == 2 && item[0] == '\\')) return std::nullopt;
  min = std::max<size_t>(min, pattern.ends_with("+$") ? 1 : 0);
  return whole_string_pattern(
      fmt::format("^{}{{{},{}}}$", item, min, max ? std::to_string(*max) : ""));
}

std::optional<bool> is_found_in(const std::string& pattern, const std::string& text) {
  const std::string limited = "(*LIMIT_MATCH=10000)" + pattern;
  int error = 0;
  size_t offset = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(limited.data()), limited.size(),
                    PCRE2_UTF | PCRE2_ALT_BSUX | PCRE2_DOLLAR_ENDONLY, &error, &offset, nullptr),
      pcre2_code_free);
  if (code == nullptr) return std::nullopt;
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int result = pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                                 0, 0, match.get(), nullptr);
  return result >= PCRE2_ERROR_NOMATCH ? std::optional(result >= 0) : std::nullopt;
}

std::optional<std::string> pattern_of_format(std::string_view format) {
  const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  const std::string year = R"(([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9]))";
  const std::string day =
      R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  std::string date = "(" + year + "-" + day + R"(|(\d\d)" + fourth + "|" + fourth + "00)-02-29)";
  std::string time =
      R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  if (format == "ipv4") return byte + R"((\.)" + byte + "){3}";
  if (format == "uuid") return "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}";
  if (format == "email")
    return R"([A-Za-z0-9]+([._+-][A-Za-z0-9]+)*@([A-Za-z0-9]+(-[A-Za-z0-9]+)*\.)+[A-Za-z]{2,})";
  if (format == "date") return date;
  if (format == "time") return time;
  if (format == "date-time") return date + "T" + time;
  return std::nullopt;
}

}  // namespace hearth
