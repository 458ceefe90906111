#include "gateway/engine/waiting_line.h"

#include <algorithm>

namespace hearth {

void WaitingLine::add(std::list<Sequence>& arrivals, const std::list<Sequence>& running,
                      size_t room) {
  Sequence& arrival = arrivals.front();
  if (size() >= room) drop_cancelled();
  size_t latest = round_;
  for (const std::list<Sequence>* list : {&running, &std::as_const(line_)}) {
    for (const Sequence& other : *list) {
      if (other.client == arrival.client) latest = std::max(latest, other.turn.first);
    }
  }
  arrival.turn = {latest + 1, 0};
  for (const Sequence& other : line_) {
    if (other.tenant != arrival.tenant || other.turn.first != latest + 1) continue;
    arrival.turn.second = std::max(arrival.turn.second, other.turn.second + 1);
  }
  if (size() >= room) {
    const std::string full =
        fmt::format("the queue is full, with {} waiting; try again later", size());
    if (line_.empty() || line_.back().turn <= arrival.turn)
      throw Error(ErrorCode::kExhausted, full);
    line_.back().abort(Error(ErrorCode::kExhausted, full));
    line_.pop_back();
  }
  const auto later =
      std::ranges::find_if(line_, [&](const Sequence& other) { return other.turn > arrival.turn; });
  line_.splice(later, arrivals, arrivals.begin());
}

void WaitingLine::admit(std::list<Sequence>& running) {
  round_ = std::max(round_, front().turn.first);
  running.splice(running.end(), line_, line_.begin());
}

void WaitingLine::take_back(std::list<Sequence>& running) {
  line_.splice(line_.begin(), running, std::prev(running.end()));
}

void WaitingLine::drop_cancelled() {
  std::ranges::for_each(line_, check_cancelled);
  line_.remove_if([](const Sequence& sequence) { return sequence.ended; });
}

void WaitingLine::abort_all(const Error& error) {
  for (Sequence& sequence : line_) sequence.abort(error);
  line_.clear();
}

void check_cancelled(Sequence& sequence) {
  if (!sequence.generation->cancelled()) return;
  sequence.abort(Error(ErrorCode::kCancelled, "the request was cancelled"));
}

}  // namespace hearth
