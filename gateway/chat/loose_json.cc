#include "gateway/chat/loose_json.h"

#include <fmt/core.h>

#include <array>

namespace hearth {
namespace {

constexpr std::string_view kRawQuote = "<|\"|>";
constexpr auto kQuotes = std::to_array<std::string_view>({"\"", "'", kRawQuote});

}  // namespace

void append_json_escaped(std::string_view text, std::string& json) {
  for (const char c : text) {
    if (const size_t named = std::string_view("\"\\\n\r\t").find(c);
        named != std::string_view::npos) {
      json += {'\\', "\"\\nrt"[named]};
    } else if (static_cast<unsigned char>(c) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      json += c;
    }
  }
}

bool LooseJson::read(std::string_view& text, std::string& json, bool is_last) {
  while (!done_ && !text.empty()) {
    if (!(quote_.empty() ? read_token(text, json, is_last) : read_in_string(text, json, is_last)))
      break;
  }
  return done_;
}

bool LooseJson::read_in_string(std::string_view& text, std::string& json, bool is_last) {
  const bool escapes = text[0] == '\\' && quote_ != kRawQuote;
  if (text.starts_with(quote_)) {
    text.remove_prefix(quote_.size());
    json += '"';
    quote_ = {};
    done_ = brackets_.empty();
  } else if (escapes && text.size() > 1) {
    json += text[1] == '\'' ? "'" : text[1] == 'x' ? "\\u00" : text.substr(0, 2);
    text.remove_prefix(2);
  } else if ((escapes || quote_.starts_with(text)) && !is_last) {
    return false;
  } else {
    append_json_escaped(text.substr(0, 1), json);
    text.remove_prefix(1);
  }
  return true;
}

bool LooseJson::read_token(std::string_view& text, std::string& json, bool is_last) {
  for (const std::string_view quote : kQuotes) {
    if (text.starts_with(quote)) {
      text.remove_prefix(quote.size());
      json += '"';
      quote_ = quote;
      return true;
    }
    if (quote.starts_with(text) && !is_last) return false;
  }
  const char c = text[0];
  switch (c) {
    case '{':
    case '[': brackets_ += c; [[fallthrough]];
    case ',': wants_key_ = brackets_.ends_with('{'); break;
    case '}':
    case ']':
      if (!brackets_.empty()) brackets_.pop_back();
      done_ = brackets_.empty();
      [[fallthrough]];
    case ':': wants_key_ = false; break;
    case ' ':
    case '\t':
    case '\r':
    case '\n': break;
    default: return read_word(text, json, is_last);
  }
  json += c;
  text.remove_prefix(1);
  return true;
}

bool LooseJson::read_word(std::string_view& text, std::string& json, bool is_last) {
  const size_t end = text.find_first_of(wants_key_ ? ":" : ",]} \t\r\n");
  if (end == std::string_view::npos && !is_last) return false;
  const std::string_view word = text.substr(0, end);
  text.remove_prefix(word.size());
  if (wants_key_) {
    json += '"';
    append_json_escaped(word.substr(0, word.find_last_not_of(" \t\r\n") + 1), json);
    json += '"';
  } else {
    json += word == "True" ? "true" : word == "False" ? "false" : word == "None" ? "null" : word;
  }
  done_ = brackets_.empty();
  return true;
}

}  // namespace hearth
