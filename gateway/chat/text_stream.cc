#include "gateway/chat/text_stream.h"

#include <utility>

#include "gateway/text/unicode.h"

namespace hearth {

TextStream::TextStream(std::span<const std::string> stops, bool drops_leading_space,
                       Splitter splitter)
    : drops_leading_space_(drops_leading_space), splitter_(std::move(splitter)), stops_(stops) {}

AnswerParts TextStream::push(std::string_view piece) {
  if (stopped()) return {};
  std::string characters;
  unfinished_ += piece;
  unfinished_ = std::string(append_repaired_utf8(unfinished_, characters));
  return read_text(split(characters), false);
}

AnswerParts TextStream::push_control(std::string_view name) {
  if (auto* channels = std::get_if<ChannelSplitter>(&splitter_)) {
    channels->push_marker(name);
    return {};
  }
  if (const auto* tags = std::get_if<ReasoningSplitter>(&splitter_);
      tags != nullptr && tags->in_reasoning())
    return {};
  return {.text = stops_.push(name, StopFinder::Visibility::kHidden)};
}

AnswerParts TextStream::push_token(std::string_view piece, std::string_view control_name) {
  const bool marks = !control_name.empty() && std::holds_alternative<ChannelSplitter>(splitter_);
  return piece.empty() || marks ? push_control(control_name) : push(piece);
}

AnswerParts TextStream::finish() {
  if (stopped()) return {};
  AnswerParts parts = split(unfinished_.empty() ? "" : kReplacementCharacter);
  if (auto* tags = std::get_if<ReasoningSplitter>(&splitter_)) parts += tags->finish();
  if (auto* channels = std::get_if<ChannelSplitter>(&splitter_)) parts += channels->finish();
  parts = read_text(std::move(parts), true);
  parts.text += stops_.finish();
  return parts;
}

AnswerParts TextStream::split(std::string_view characters) {
  if (!characters.empty() && std::exchange(drops_leading_space_, false) && characters[0] == ' ') {
    characters.remove_prefix(1);
  }
  if (auto* tags = std::get_if<ReasoningSplitter>(&splitter_)) return tags->push(characters);
  if (auto* channels = std::get_if<ChannelSplitter>(&splitter_)) return channels->push(characters);
  return {.text = std::string(characters)};
}

AnswerParts TextStream::read_text(AnswerParts parts, bool is_last) {
  if (calls_) {
    parts += calls_->push(std::exchange(parts.text, {}));
    if (is_last) parts += calls_->finish();
  }
  if (json_) {
    std::string_view rest = held_json_.append(std::exchange(parts.text, {}));
    if (json_->read(rest, parts.text, is_last)) parts.text += std::exchange(rest, {});
    held_json_.erase(0, held_json_.size() - rest.size());
  }
  parts.text = stops_.push(parts.text);
  return parts;
}

}  // namespace hearth
