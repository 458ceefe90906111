#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace hearth {

// A piece of a tool call. Only the first of a call has its name.
struct CallPiece {
  size_t index = 0;  // Of the call in its answer.
  std::string name;
  std::string arguments;  // Those of all its pieces join to a JSON object.
  std::string id;         // A Completion adds it to the name.
};

// What is new in an answer, in this order. A plain value.
struct AnswerParts {
  std::string reasoning, text;
  std::vector<CallPiece> calls;  // At most one piece of each call.

  void add(const CallPiece& piece) {
    if (!calls.empty() && calls.back().index == piece.index) {
      calls.back().arguments += piece.arguments;
    } else if (!piece.name.empty() || !piece.arguments.empty()) {
      calls.push_back(piece);
    }
  }

  AnswerParts& operator+=(const AnswerParts& more) {
    reasoning += more.reasoning;
    text += more.text;
    for (const CallPiece& piece : more.calls) add(piece);
    return *this;
  }
};

// `text` without an end that may be the start of `tag`.
inline std::string_view before_possible(std::string_view tag, std::string_view text) {
  size_t start = text.size() - std::min(text.size(), tag.size());
  while (!tag.starts_with(text.substr(start))) ++start;
  return text.substr(0, start);
}

}  // namespace hearth
