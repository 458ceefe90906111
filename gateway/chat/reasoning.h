#pragma once

#include <span>
#include <string>
#include <string_view>

#include "gateway/chat/answer_parts.h"
#include "gateway/text/tokenizer.h"

namespace hearth {

// What a model writes around its reasoning, such as <think> and </think>. A plain value.
struct ReasoningTags {
  std::string start, end;
};

// Whether a prompt ends with `tag`, but for white space.
bool ends_with_tag(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
                   std::string_view tag);

// Parts an answer into the reasoning that it may begin with, and the rest. The tags, and the white
// space beside them, go to neither. The result does not depend on how the text is cut into pieces.
// One per sequence; not thread-safe.
class ReasoningSplitter {
 public:
  // Some templates end the prompt with the opening tag.
  ReasoningSplitter(ReasoningTags tags, const Tokenizer& tokenizer,
                    std::span<const TokenId> prompt);

  // Takes whole characters. Holds back what may turn out to be a tag, or white space before one.
  AnswerParts push(std::string_view text);
  AnswerParts finish();

  bool in_reasoning() const {
    return place_ == Place::kAfterStartTag || place_ == Place::kReasoning;
  }

 private:
  enum class Place { kStart, kAfterStartTag, kReasoning, kAfterEndTag, kText };

  ReasoningTags tags_;
  Place place_ = Place::kStart;
  std::string held_;
};

}  // namespace hearth
