#include "common/link/cold_server.h"

#include "common/base/clock.h"

namespace hearth {
namespace {

void await_input(const Fence& fence, bool poll, const std::stop_token& stop) {
  constexpr auto kLookForStop = std::chrono::seconds(1);
  while (
      !(poll ? fence.word.poll_while(0, kLookForStop) : fence.word.sleep_while(0, kLookForStop))) {
    if (stop.stop_requested()) fail(ErrorCode::kCancelled, "stopped in mid-step");
  }
}

}  // namespace

void ColdServer::run_step(std::span<const Command> commands, const std::stop_token& stop) {
  for (size_t i = 0; i < commands.size(); ++i) {
    const Command& command = commands[i];
    if (command.operation != Operation::kCold && command.operation != Operation::kLend) {
      bad_input("operation {} is not for a CPU worker", static_cast<uint32_t>(command.operation));
    }
    if (command.wait != 0) {
      await_input(memory_.at<Fence>(command.wait), (command.flags & Command::kPollFence) != 0,
                  stop);
    }
    const Stopwatch watch;
    const FfnStats stats = perform(command);
    channel_.results[i] = WorkResult::of(stats, watch.elapsed());
    memory_.at<Fence>(command.signal).signal();
    channel_.mailbox.note_progress();
  }
}

FfnStats ColdServer::perform(const Command& command) {
  if (command.operation == Operation::kCold) {
    return backend_.run(command.layer, read_job(command),
                        [this] { channel_.mailbox.note_progress(); });
  }
  backend_.lend(command.layer, command.first_group, command.groups,
                memory_.array<std::byte>(command.piece, memory_.bytes().size() - command.piece));
  return {};
}

FfnJob ColdServer::read_job(const Command& command) {
  if (command.tokens > selections_.size()) {
    bad_input("a command has {} tokens, in room for {}", command.tokens, selections_.size());
  }
  for (size_t token = 0; token < command.tokens; ++token) {
    const SharedSelection shared = channel_.selections[token];
    const Selection::Kind kind = shared.kind;
    if (kind == Selection::Kind::kAll || kind == Selection::Kind::kThreshold) {
      selections_[token] = {kind};
    } else if (kind == Selection::Kind::kList && shared.count <= channel_.list_capacity) {
      selections_[token] = {kind,
                            channel_.lists.subspan(token * channel_.list_capacity, shared.count)};
    } else {
      bad_input("a selection of kind {} and {} neurons is not valid", static_cast<uint32_t>(kind),
                shared.count);
    }
  }
  const size_t values = command.tokens * channel_.width;
  return {.input = channel_.input.first(values),
          .selections = std::span(selections_).first(command.tokens),
          .output = channel_.output.first(values),
          .no_skip = (command.flags & Command::kNoSkip) != 0,
          .threshold = command.threshold};
}

}  // namespace hearth
