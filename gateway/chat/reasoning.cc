#include "gateway/chat/reasoning.h"

#include <utility>

#include "gateway/text/unicode.h"

namespace hearth {

bool ends_with_tag(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
                   std::string_view tag) {
  constexpr size_t kSpaceTokens = 16;
  std::string tail;
  for (const TokenId token : prompt.last(std::min(prompt.size(), tag.size() + kSpaceTokens))) {
    const std::string_view piece = tokenizer.piece(token);
    tail += piece.empty() ? "." : piece;  // A marker ends the turn that had the tag.
  }
  tail.erase(tail.find_last_not_of(" \t\r\n") + 1);
  return tail.ends_with(tag);
}

ReasoningSplitter::ReasoningSplitter(ReasoningTags tags, const Tokenizer& tokenizer,
                                     std::span<const TokenId> prompt)
    : tags_(std::move(tags)) {
  if (ends_with_tag(tokenizer, prompt, tags_.start)) place_ = Place::kAfterStartTag;
}

AnswerParts ReasoningSplitter::push(std::string_view text) {
  held_ += text;
  std::string_view rest = held_;
  const auto pass_space = [&](Place next) {
    rest = trim_left(rest);
    if (!rest.empty()) place_ = next;
  };
  AnswerParts parts;
  if (place_ == Place::kStart) {
    const std::string_view start = trim_left(rest);
    if (start.starts_with(tags_.start)) {
      rest = start.substr(tags_.start.size());
      place_ = Place::kAfterStartTag;
    } else if (!tags_.start.starts_with(start)) {
      place_ = Place::kText;
    }
  }
  if (place_ == Place::kAfterStartTag) pass_space(Place::kReasoning);
  if (place_ == Place::kReasoning) {
    const size_t end = rest.find(tags_.end);
    const bool ends = end != std::string_view::npos;
    parts.reasoning = trim_right(ends ? rest.substr(0, end) : before_possible(tags_.end, rest));
    rest.remove_prefix(ends ? end + tags_.end.size() : parts.reasoning.size());
    if (ends) place_ = Place::kAfterEndTag;
  }
  if (place_ == Place::kAfterEndTag) pass_space(Place::kText);
  if (place_ == Place::kText) parts.text = std::exchange(rest, {});
  held_ = std::string(rest);
  return parts;
}

AnswerParts ReasoningSplitter::finish() {
  AnswerParts parts;
  (place_ == Place::kReasoning ? parts.reasoning : parts.text) = std::exchange(held_, {});
  return parts;
}

}  // namespace hearth
