#include "gateway/chat/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "gateway/chat/jinja/strings.h"
#include "gateway/text/unicode.h"

namespace hearth::jinja {
namespace {

using LexemeType = Lexeme::Type;

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
bool is_letter(char byte) { return ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z') || byte == '_'; }

bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// `text` is what follows a backslash. Python keeps an escape that it does not know.
void take_escape(std::string_view& text, std::string& out) {
  constexpr std::string_view kNames = "\\'\"abfnrtv";
  const char name = text[0];
  if (skip(text, "\n")) return;
  if (kNames.find(name) != kNowhere) {
    out += "\\'\"\a\b\f\n\r\t\v"[kNames.find(name)];
    return text.remove_prefix(1);
  }
  if (name == 'N' || (name & 0x80) != 0) bad_input("an escape in a string is not supported");
  const bool octal = name >= '0' && name <= '7';
  const size_t digits = octal ? 3 : name == 'x' ? 2 : name == 'u' ? 4 : name == 'U' ? 8 : 0;
  if (digits == 0) return out.push_back('\\');
  const std::string_view field = text.substr(octal ? 0 : 1, digits);
  uint32_t code = 0;
  const char* end = std::from_chars(field.begin(), field.end(), code, octal ? 8 : 16).ptr;
  if ((!octal && static_cast<size_t>(end - field.data()) != digits) || code > 0x10FFFF ||
      (code >= 0xD800 && code <= 0xDFFF)) {
    bad_input("the escape '\\{}{}' is not a character", name, field);
  }
  append_utf8(code, out);
  text.remove_prefix(end - text.data());
}

// The end of digits that may have single underscores between them.
size_t end_of_digits(std::string_view text, size_t at) {
  const auto digit_at = [text](size_t i) { return i < text.size() && is_digit(text[i]); };
  while (digit_at(at)) at += text.substr(at + 1).starts_with('_') && digit_at(at + 2) ? 2 : 1;
  return at;
}

size_t end_of_float(std::string_view text, size_t at) {
  if (text.substr(at).starts_with('.') && end_of_digits(text, at + 1) > at + 1) {
    at = end_of_digits(text, at + 1);
  }
  if (at + 1 >= text.size() || (text[at] | 0x20) != 'e') return at;
  const size_t exponent = at + (text[at + 1] == '+' || text[at + 1] == '-' ? 2 : 1);
  return end_of_digits(text, exponent) > exponent ? end_of_digits(text, exponent) : at;
}

class Lexer {
 public:
  Lexer(std::string_view source, size_t& line)
      : source_(source), rest_(source), counted_(source.data()), line_(line) {}

  std::vector<Lexeme> run() {
    for (size_t at = find_opening(); at != kNowhere; at = find_opening()) {
      const char kind = rest_[at + 1];
      take_data_and_opening(at);
      if (kind == '#') {
        skip_comment();
      } else if (kind == '%' && take_lone_word("raw", false)) {
        take_raw();
      } else {
        take_inside(kind);
      }
    }
    emit(LexemeType::kData, rest_);
    emit(LexemeType::kEnd, "");
    return std::move(lexemes_);
  }

 private:
  void count_lines() {
    line_ += std::count(std::exchange(counted_, rest_.data()), rest_.data(), '\n');
  }

  void emit(LexemeType type, std::string_view text, Value number = {}) {
    if (type == LexemeType::kData && text.empty()) return;
    lexemes_.push_back({type, line_, std::string(text), std::move(number)});
  }

  void take(LexemeType type, size_t size, Value number = {}) {
    emit(type, rest_.substr(0, size), std::move(number));
    rest_.remove_prefix(size);
  }

  bool follows(char byte) const {
    return rest_.data() != source_.data() && rest_.data()[-1] == byte;
  }

  size_t find_opening() const {
    for (size_t at = rest_.find('{'); at < rest_.size() - 1; at = rest_.find('{', at + 1)) {
      if (rest_[at + 1] == '{' || rest_[at + 1] == '%' || rest_[at + 1] == '#') return at;
    }
    return kNowhere;
  }

  void take_data_and_opening(size_t at) {
    const bool starts_line = rest_.data() == source_.data() || follows('\n');
    const bool is_output = rest_[at + 1] == '{';
    std::string_view data = rest_.substr(0, at);
    rest_.remove_prefix(at + 2);
    if (skip(rest_, "-")) {
      data = strip(data, Side::kRight);
    } else if (!skip(rest_, "+") && !is_output) {
      const size_t last_line = data.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && strip(data.substr(last_line), Side::kLeft).empty()) {
        data = data.substr(0, last_line);
      }
    }
    emit(LexemeType::kData, data);
    count_lines();
  }

  // Also takes the white space that the closing marker removes.
  static bool skip_closing(std::string_view& text, std::string_view marker, bool trims) {
    if (skip(text, marker)) {
      if (trims) skip(text, "\n");
      return true;
    }
    if (text.empty() || !text.substr(1).starts_with(marker)) return false;
    if (text[0] != '-' && (text[0] != '+' || !trims)) return false;
    const std::string_view after = text.substr(1 + marker.size());
    text = text[0] == '-' ? strip(after, Side::kLeft) : after;
    return true;
  }

  void skip_comment() {
    while (!skip_closing(rest_, "#}", true)) {
      if (rest_.empty()) bad_input("a comment is not closed");
      rest_.remove_prefix(1);
    }
  }

  static bool skip_lone_word(std::string_view& text, std::string_view word, bool trims) {
    text = strip(text, Side::kLeft);
    if (!skip(text, word)) return false;
    text = strip(text, Side::kLeft);
    return skip_closing(text, "%}", trims);
  }

  bool take_lone_word(std::string_view word, bool trims) {
    std::string_view text = rest_;
    if (!skip_lone_word(text, word, trims)) return false;
    rest_ = text;
    return true;
  }

  void take_raw() {
    for (size_t at = rest_.find("{%"); at != kNowhere; at = rest_.find("{%", at + 1)) {
      std::string_view after = rest_.substr(at + 2);
      if (!skip(after, "-")) skip(after, "+");
      if (!skip_lone_word(after, "endraw", true)) continue;
      take_data_and_opening(at);
      rest_ = after;
      return;
    }
    bad_input("'raw' has no 'endraw'");
  }

  void take_inside(char kind) {
    const bool is_tag = kind == '%';
    const std::string_view closing = is_tag ? "%}" : "}}";
    emit(is_tag ? LexemeType::kTagStart : LexemeType::kOutputStart, is_tag ? "{%" : "{{");
    for (int open_brackets = 0;;) {
      rest_ = strip(rest_, Side::kLeft);
      count_lines();
      if (open_brackets <= 0 && skip_closing(rest_, closing, is_tag)) break;
      if (rest_.empty()) bad_input("'{}' is missing", closing);
      if (std::string_view("([{").find(rest_[0]) != kNowhere) ++open_brackets;
      if (std::string_view(")]}").find(rest_[0]) != kNowhere) --open_brackets;
      take_lexeme();
    }
    emit(is_tag ? LexemeType::kTagEnd : LexemeType::kOutputEnd, closing);
  }

  void take_lexeme() {
    if (is_digit(rest_[0])) return take_number();
    if (rest_[0] == '\'' || rest_[0] == '"') return take_string();
    if (is_letter(rest_[0])) {
      const auto in_name = [](char byte) { return is_letter(byte) || is_digit(byte); };
      return take(LexemeType::kName, std::ranges::find_if_not(rest_, in_name) - rest_.begin());
    }
    for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(symbol)) return take(LexemeType::kSymbol, 2);
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(rest_[0]) == kNowhere) {
      bad_input("the character '{}' is not expected", rest_.substr(0, next_character(rest_, 0)));
    }
    take(LexemeType::kSymbol, 1);
  }

  void take_number() {
    const size_t whole_end = end_of_digits(rest_, 0);
    const size_t end = follows('.') ? whole_end : end_of_float(rest_, whole_end);  // As in a.0.1
    std::string digits(rest_.substr(0, end));
    std::erase(digits, '_');
    const char* const last = digits.data() + digits.size();
    int64_t whole = 0;
    double real = 0;
    const std::errc error = end == whole_end ? std::from_chars(digits.data(), last, whole).ec
                                             : std::from_chars(digits.data(), last, real).ec;
    const bool has_base = digits[0] == '0' && end == whole_end &&
                          (whole != 0 || rest_.substr(end, 1).find_first_of("xXbB") == 0);
    if (error != std::errc() || has_base) {
      bad_input("the number '{}' is not supported", rest_.substr(0, std::min<size_t>(end + 1, 40)));
    }
    take(LexemeType::kNumber, end, end == whole_end ? Value::integer(whole) : Value::real(real));
  }

  void take_string() {
    const std::string_view quote = rest_.substr(0, 1);
    std::string text;
    for (rest_.remove_prefix(1); !skip(rest_, quote);) {
      if (rest_.size() < 2) bad_input("a string is not closed");
      if (skip(rest_, "\\")) {
        take_escape(rest_, text);
      } else {
        text += rest_[0];
        rest_.remove_prefix(1);
      }
    }
    emit(LexemeType::kString, text);
  }

  std::string_view source_;
  std::string_view rest_;
  const char* counted_;  // `line_` is that of this byte.
  size_t& line_;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source, size_t& line) {
  std::string text = replace_all(replace_all(source, "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text, line).run();
}

}  // namespace hearth::jinja
