#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "gateway/chat/answer_parts.h"
#include "gateway/chat/call_syntax.h"
#include "gateway/chat/loose_json.h"

namespace hearth {

// The names that JSON schemas give to the types that a value may have. Empty allows any.
using JsonTypes = std::set<std::string, std::less<>>;
// By a tool's name, and then by a parameter's, where "" stands for any other.
using ToolSignatures = std::map<std::string, std::map<std::string, JsonTypes>, std::less<>>;

// Parts an answer into its text and its tool calls, whose arguments it gives as JSON while they
// arrive. White space before a call goes to neither. What only starts like a call stays text. The
// result does not depend on how the text is cut. One per sequence; not thread-safe.
class CallParser {
 public:
  // Borrows the syntax. With `only_at_start`, an answer that starts with other text has no calls.
  CallParser(const CallSyntax& syntax, ToolSignatures tools, bool only_at_start);

  // Takes whole characters.
  AnswerParts push(std::string_view text);
  AnswerParts finish();

 private:
  enum class Place {
    kText,
    kOnlyText,
    kOpening,
    kArguments,
    kParameters,
    kValue,
    kClosing,
    kAfterCall
  };
  enum class Match { kYes, kNo, kNotYet };

  // Each takes from `rest`, and returns whether another step may get further.
  bool step(std::string_view& rest, AnswerParts& parts);
  bool read_text(std::string_view& rest, AnswerParts& parts);
  bool read_opening(std::string_view& rest, AnswerParts& parts);
  bool read_parameters(std::string_view& rest, AnswerParts& parts);
  bool read_value(std::string_view& rest, AnswerParts& parts);
  bool read_after_call(std::string_view& rest, AnswerParts& parts);

  // On a match these take it from `rest`.
  Match match(std::string_view pattern, std::string_view& rest);
  Match begin_call(std::string_view before, std::string_view& rest, AnswerParts& parts);

  void add_arguments(std::string json, AnswerParts& parts) const {
    parts.add({.index = calls_ - 1, .arguments = std::move(json)});
  }

  const CallSyntax* syntax_;
  ToolSignatures tools_;
  bool only_at_start_;
  Place place_ = Place::kText;
  std::string held_;
  size_t calls_ = 0;

  // The rest is of the present call.
  std::string name_, key_;
  LooseJson json_;
  size_t parameters_ = 0;
  JsonTypes types_;  // Of the present value.
  bool value_begun_ = false;
};

}  // namespace hearth
