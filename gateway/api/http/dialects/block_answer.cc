#include "gateway/api/http/dialects/block_answer.h"

#include <utility>

namespace hearth::http {

BlockAnswer::BlockAnswer(Service& service, Query query, bool streams, bool shows_reasoning)
    : model_name_(service.model().name),
      streams_(streams),
      shows_reasoning_(shows_reasoning),
      call_(std::move(service.begin(std::move(query)).front())) {}

std::optional<std::string> BlockAnswer::advance() {
  const Completion::Delta delta = call_->completion.next(std::chrono::milliseconds(0));
  if (delta.empty()) return std::nullopt;
  if (streams_ && !std::exchange(started_, true)) on_start();
  if (shows_reasoning_) add({Block::Kind::kReasoning, delta.reasoning});
  add({Block::Kind::kText, delta.text});
  for (const CallPiece& piece : delta.calls)
    add({Block::Kind::kCall, piece.arguments, piece.name, piece.id});
  if (!streams_) return delta.finish ? write_exact(whole()) : "";
  if (delta.finish && !blocks_.empty()) on_close();
  if (delta.finish) on_end();
  return take_events();
}

void BlockAnswer::add(const Block& piece) {
  if (piece.text.empty() && piece.name.empty()) return;
  if (blocks_.empty() || blocks_.back().kind != piece.kind || !piece.name.empty()) {
    if (streams_ && !blocks_.empty()) on_close();
    blocks_.push_back({piece.kind, "", piece.name, piece.call_id});
    if (streams_) on_open();
  }
  blocks_.back().text += piece.text;
  if (streams_ && !piece.text.empty()) on_growth(piece.text);
}

void BlockAnswer::send(const OrderedJson& data) {
  events_ += event(data["type"].get<std::string>(), write_exact(data));
}

Usage BlockAnswer::usage() const {
  Usage total;
  total.add(call_->completion);
  return total;
}

}  // namespace hearth::http
