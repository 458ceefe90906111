#pragma once

#include <span>
#include <string>
#include <string_view>

#include "gateway/chat/answer_parts.h"
#include "gateway/chat/loose_json.h"
#include "gateway/text/tokenizer_spec.h"

// gpt-oss answers in several messages, each with a header that names its channel:
//   <|channel|>analysis<|message|>…<|end|><|start|>assistant<|channel|>final<|message|>…<|return|>
namespace hearth {

// If the vocabulary has those markers, it makes them control tokens of which only <|return|> and
// <|call|> end an answer, and returns true.
bool adopt_channels(TokenizerSpec& spec);

// Whether this is one of the markers within an answer.
bool is_channel_marker(std::string_view name);

// Gives the messages of the channel `analysis` as reasoning, those to a function as calls, and the
// others as text. Only real control tokens count as markers. One per sequence; not thread-safe.
class ChannelSplitter {
 public:
  // A prompt may have begun the header, or the message.
  ChannelSplitter(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
                  bool reads_calls = false);

  AnswerParts push(std::string_view text);
  void push_marker(std::string_view name);
  AnswerParts finish();

 private:
  AnswerParts push_arguments(std::string_view text);

  bool reads_calls_;
  std::string function_;  // That the present message is for.
  size_t calls_ = 0;
  LooseJson arguments_;
  std::string held_;  // Of the arguments.
  bool in_header_ = true;
  bool reasons_ = false;
  bool has_marked_ = false;  // The answer has had a marker.
  std::string header_;       // Since its last one.
  bool names_channel_ = false;
  // Whether each part has had text, and whether the present message has.
  bool had_reasoning_ = false, had_text_ = false, begun_ = false;
};

}  // namespace hearth
