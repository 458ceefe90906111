#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "gateway/chat/call_parser.h"
#include "gateway/chat/channels.h"
#include "gateway/chat/reasoning.h"
#include "gateway/chat/stop_finder.h"

namespace hearth {

// Turns generated pieces into text that is safe to send: valid UTF-8, with the reasoning and the
// tool calls apart, and nothing of the answer from the earliest stop string on. One per sequence;
// not thread-safe.
class TextStream {
 public:
  using Splitter = std::variant<std::monostate, ReasoningSplitter, ChannelSplitter>;

  // A stop string that is empty or not UTF-8 is bad input. With `drops_leading_space`, one space at
  // the start belongs to the layout of the turn, and not to the answer.
  explicit TextStream(std::span<const std::string> stops, bool drops_leading_space = false,
                      Splitter splitter = {});

  // These come before the first piece.
  void read_calls(CallParser parser) { calls_ = std::move(parser); }
  // xgrammar lets control characters into a string that has a length, and this escapes them.
  void expect_json() { json_.emplace(); }

  // Holds back an unfinished character, and what might begin a tag or a stop string. Invalid bytes
  // become U+FFFD.
  AnswerParts push(std::string_view piece);
  // A control token adds no text, but a stop string may name it.
  AnswerParts push_control(std::string_view name);
  // Does whichever of those suits a token with this piece, and this name if it is a control token.
  AnswerParts push_token(std::string_view piece, std::string_view control_name);

  bool stopped() const { return stops_.stopped(); }
  const std::string& stop_string() const { return stops_.found(); }

  // What was held back. A cut character becomes U+FFFD. Call it last.
  AnswerParts finish();

 private:
  AnswerParts split(std::string_view characters);
  AnswerParts read_text(AnswerParts parts, bool is_last);

  std::string unfinished_;
  bool drops_leading_space_;
  Splitter splitter_;
  std::optional<CallParser> calls_;
  std::optional<LooseJson> json_;
  std::string held_json_;
  StopFinder stops_;
};

}  // namespace hearth
