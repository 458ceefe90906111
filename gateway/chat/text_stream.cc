#include "gateway/chat/text_stream.h"

#include <utility>

#include "gateway/text/unicode.h"

namespace hearth {

TextStream::TextStream(std::span<const std::string> stops, bool drops_leading_space,
                       std::optional<ReasoningSplitter> splitter)
    : drops_leading_space_(drops_leading_space), splitter_(std::move(splitter)), stops_(stops) {}

AnswerParts TextStream::push(std::string_view piece) {
  if (stopped()) return {};
  std::string characters;
  unfinished_ += piece;
  unfinished_ = std::string(append_repaired_utf8(unfinished_, characters));
  return cut_at_stop(split(characters));
}

AnswerParts TextStream::push_control(std::string_view name) {
  if (splitter_ && splitter_->in_reasoning()) return {};
  return {.text = stops_.push(name, StopFinder::Visibility::kHidden)};
}

AnswerParts TextStream::finish() {
  if (stopped()) return {};
  AnswerParts parts = split(unfinished_.empty() ? "" : kReplacementCharacter);
  if (splitter_) parts += splitter_->finish();
  parts = cut_at_stop(std::move(parts));
  parts.text += stops_.finish();
  return parts;
}

AnswerParts TextStream::split(std::string_view characters) {
  if (!characters.empty() && std::exchange(drops_leading_space_, false) && characters[0] == ' ') {
    characters.remove_prefix(1);
  }
  return splitter_ ? splitter_->push(characters) : AnswerParts{.text = std::string(characters)};
}

AnswerParts TextStream::cut_at_stop(AnswerParts parts) {
  parts.text = stops_.push(parts.text);
  return parts;
}

}  // namespace hearth
