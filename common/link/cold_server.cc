#include "common/link/cold_server.h"

#include <algorithm>
#include <cmath>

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

bool is_finite(std::span<const float> values) {
  // Counting, unlike a search, has no early exit, and so it vectorizes.
  return std::ranges::count_if(values, [](float value) { return !std::isfinite(value); }) == 0;
}

// Later, in the logits, nobody could tell which worker it was.
void check_answer(size_t layer, const FfnJob& job) {
  for (size_t token = 0; token < job.tokens(); ++token) {
    const FfnJob one = job.slice(token, 1);
    if (is_finite(one.output) || !is_finite(one.input)) continue;
    fail(ErrorCode::kUnavailable,
         "its answer in layer {} is not a number, though its input is; the worker is faulty, or "
         "the model's file is damaged",
         layer);
  }
}

}  // namespace

void ColdServer::run_step(std::span<const CpuCommand> commands, const std::stop_token& stop) {
  for (size_t i = 0; i < commands.size(); ++i) {
    const CpuCommand& command = commands[i];
    if (command.operation != CpuOperation::kCold && command.operation != CpuOperation::kLend) {
      bad_input("operation {} is not for a CPU worker", static_cast<uint32_t>(command.operation));
    }
    if (command.wait != 0) {
      await_input(memory_.at<Fence>(command.wait), (command.flags & CpuCommand::kPollFence) != 0,
                  stop);
    }
    const uint64_t started_ns = monotonic_ns();
    const FfnStats stats = perform(command);
    channel_.results[i] = WorkResult::of(stats, started_ns);
    memory_.at<Fence>(command.signal).signal();
    channel_.mailbox.note_progress();
  }
}

FfnStats ColdServer::perform(const CpuCommand& command) {
  if (command.operation == CpuOperation::kCold) {
    const FfnJob job = read_job(command);
    const FfnStats stats =
        backend_.run(command.layer, job, [this] { channel_.mailbox.note_progress(); });
    if (!backend_.is_stock()) check_answer(command.layer, job);
    return stats;
  }
  backend_.lend(command.layer, command.first_group, command.groups,
                memory_.array<std::byte>(command.piece, memory_.bytes().size() - command.piece));
  return {};
}

FfnJob ColdServer::read_job(const CpuCommand& command) {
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
          .no_skip = (command.flags & CpuCommand::kNoSkip) != 0,
          .threshold = command.threshold};
}

}  // namespace hearth
