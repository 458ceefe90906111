#include "gateway/chat/channels.h"

#include <algorithm>
#include <array>
#include <utility>

#include "gateway/chat/call_syntax.h"
#include "gateway/text/unicode.h"

namespace hearth {
namespace {

constexpr auto kLastMarkers = std::to_array<std::string_view>({"<|return|>", "<|call|>"});
constexpr auto kInnerMarkers = std::to_array<std::string_view>(
    {"<|channel|>", "<|message|>", "<|start|>", "<|end|>", "<|constrain|>"});

}  // namespace

bool adopt_channels(TokenizerSpec& spec) {
  const auto has = [&](std::string_view text) {
    return std::ranges::count(spec.added, text, &AddedToken::text) > 0;
  };
  if (!has(kLastMarkers[0]) || !has(kInnerMarkers[0]) || !has(kInnerMarkers[1])) return false;
  for (const AddedToken& token : spec.added) {
    const bool ends = std::ranges::count(kLastMarkers, token.text) > 0;
    if (!ends && std::ranges::count(kInnerMarkers, token.text) == 0) continue;
    spec.vocabulary.tokens[token.id].kind = Token::Kind::kControl;
    std::erase(spec.ends, token.id);
    // A client that sends raw prompts parts the channels itself.
    (ends ? spec.ends : spec.shown).push_back(token.id);
  }
  return true;
}

bool is_channel_marker(std::string_view name) {
  return std::ranges::count(kInnerMarkers, name) > 0;
}

ChannelSplitter::ChannelSplitter(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
                                 bool reads_calls)
    : reads_calls_(reads_calls) {
  size_t start = prompt.size();
  while (start > 0 && tokenizer.control_name(prompt[start - 1]) != "<|start|>") --start;
  for (const TokenId token : prompt.subspan(start)) {
    const std::string_view marker = tokenizer.control_name(token);
    if (!marker.empty()) push_marker(marker);
    if (marker.empty() && names_channel_) header_ += tokenizer.piece(token);
  }
}

AnswerParts ChannelSplitter::push(std::string_view text) {
  if (in_header_) header_ += text;
  if (in_header_ || text.empty()) return {};
  if (!function_.empty()) return push_arguments(text);
  const bool follows = std::exchange(reasons_ ? had_reasoning_ : had_text_, true);
  const bool starts = !std::exchange(begun_, true);
  AnswerParts parts;
  (reasons_ ? parts.reasoning : parts.text).append(follows && starts ? "\n\n" : "").append(text);
  return parts;
}

AnswerParts ChannelSplitter::push_arguments(std::string_view text) {
  CallPiece piece;
  if (!std::exchange(begun_, true)) {
    ++calls_;
    piece.name = function_;
    arguments_ = {};
    held_.clear();
  }
  piece.index = calls_ - 1;
  std::string_view rest = held_.append(text);
  arguments_.read(rest, piece.arguments);
  held_.erase(0, held_.size() - rest.size());
  AnswerParts parts;
  parts.add(piece);
  return parts;
}

// The recipient may come before the channel or after it.
void ChannelSplitter::push_marker(std::string_view name) {
  constexpr std::string_view kRecipient = "to=functions.";
  if (!is_channel_marker(name)) return;
  if (const size_t at = header_.find(kRecipient); reads_calls_ && at != std::string::npos) {
    const std::string_view rest = std::string_view(header_).substr(at + kRecipient.size());
    function_.assign(rest.begin(), std::ranges::find_if_not(rest, is_name_character));
  }
  if (names_channel_) reasons_ = trim_left(header_).starts_with("analysis");
  if (name == "<|start|>" || name == "<|end|>") {
    reasons_ = false;
    function_.clear();
  }
  in_header_ = name != "<|message|>";
  names_channel_ = name == "<|channel|>";
  has_marked_ = true;
  begun_ = false;
  header_.clear();
}

// An answer with no header at all is still an answer.
AnswerParts ChannelSplitter::finish() { return {.text = has_marked_ ? "" : std::move(header_)}; }

}  // namespace hearth
