#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gateway/chat/jinja/value.h"

namespace hearth::jinja {

struct Lexeme {
  enum class Type {
    kData,
    kOutputStart,
    kOutputEnd,
    kTagStart,
    kTagEnd,
    kName,
    kSymbol,
    kNumber,
    kString,
    kEnd
  };
  Type type;
  size_t line;
  std::string text;  // For a string, without quotes and escapes.
  Value number;
};

// With Jinja's trim_blocks and lstrip_blocks. The last lexeme is kEnd. After an error, `line` is
// where it happened.
std::vector<Lexeme> lex(std::string_view source, size_t& line);

}  // namespace hearth::jinja
