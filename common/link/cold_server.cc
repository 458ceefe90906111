#include "common/link/cold_server.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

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

std::span<std::byte> room_of(const SharedMemory& memory, const CpuCommand& command) {
  return memory.array<std::byte>(command.piece, memory.bytes().size() - command.piece);
}

class Wakefulness {
 public:
  explicit Wakefulness(ColdBackend& backend) : backend_(backend) { backend_.stay_awake(true); }
  Wakefulness(const Wakefulness&) = delete;
  Wakefulness& operator=(const Wakefulness&) = delete;
  ~Wakefulness() { backend_.stay_awake(false); }

 private:
  ColdBackend& backend_;
};

}  // namespace

void ColdServer::run_step(std::span<const CpuCommand> commands, const std::stop_token& stop) {
  const size_t in_turn = commands_in_turn(commands);
  next_lend_ = in_turn;
  lent_bytes_ = 0;
  std::optional<Wakefulness> wakefulness;
  for (size_t i = 0; i < in_turn; ++i) {
    const CpuCommand& command = commands[i];
    if (command.operation != CpuOperation::kCold && command.operation != CpuOperation::kLend) {
      bad_input("operation {} is not for a CPU worker", static_cast<uint32_t>(command.operation));
    }
    const bool polls = (command.flags & CpuCommand::kPollFence) != 0;
    if (command.wait != 0) {
      const Fence& input = memory_.at<Fence>(command.wait);
      if (command.operation == CpuOperation::kCold) lend_while_idle(commands, input);
      await_input(input, polls, stop);
    }
    // No sooner, since the layers before a GPU's run on these cores.
    if (polls && !wakefulness) wakefulness.emplace(backend_);
    answer(i, command);
  }
  for (; next_lend_ < commands.size(); ++next_lend_) answer(next_lend_, commands[next_lend_]);
}

void ColdServer::answer(size_t index, const CpuCommand& command) {
  if (command.has_experts() && memory_.at<Fence>(command.signal).is_set()) {
    channel_.results[index] = {.started_ns = monotonic_ns()};
    if (index == next_lend_) lent_bytes_ = 0;
    channel_.mailbox.note_progress();
  } else if (command.lends_expert()) {
    lend_part(index, command, SIZE_MAX);
  } else {
    const uint64_t started_ns = monotonic_ns();
    const FfnStats stats = perform(command);
    channel_.results[index] = WorkResult::of(stats, started_ns);
    signal(command);
  }
}

// A part takes a few microseconds, which is all that misses can be kept waiting.
void ColdServer::lend_while_idle(std::span<const CpuCommand> commands, const Fence& awaited) {
  constexpr size_t kPartBytes = size_t{32} << 10;
  while (next_lend_ < commands.size() && !awaited.is_set()) {
    if (lend_part(next_lend_, commands[next_lend_], kPartBytes)) ++next_lend_;
  }
}

// True if that ended the command.
bool ColdServer::lend_part(size_t index, const CpuCommand& command, size_t bytes) {
  const size_t first = index == next_lend_ ? std::exchange(lent_bytes_, 0) : 0;
  const uint64_t started_ns = monotonic_ns();
  const bool ended =
      backend_.lend_expert(command.layer, command.expert, first, bytes, room_of(memory_, command));
  WorkResult& result = channel_.results[index];
  if (first == 0) result = {.started_ns = started_ns};
  result.nanoseconds += monotonic_ns() - started_ns;
  if (ended) {
    signal(command);
  } else {
    lent_bytes_ = first + bytes;
  }
  return ended;
}

void ColdServer::signal(const CpuCommand& command) {
  memory_.at<Fence>(command.signal).signal();
  channel_.mailbox.note_progress();
}

FfnStats ColdServer::perform(const CpuCommand& command) {
  if (command.operation == CpuOperation::kCold) {
    const FfnJob job = read_job(command);
    const FfnStats stats =
        backend_.run(command.layer, job, [this] { channel_.mailbox.note_progress(); });
    if (!backend_.is_stock()) check_answer(command.layer, job);
    return stats;
  }
  backend_.lend(command.layer, command.first_group, command.groups, room_of(memory_, command));
  return {};
}

FfnJob ColdServer::read_job(const CpuCommand& command) {
  if (command.tokens > selections_.size()) {
    bad_input("a command has {} tokens, in room for {}", command.tokens, selections_.size());
  }
  for (size_t token = 0; token < command.tokens; ++token) {
    const SharedSelection shared = channel_.selections[token];
    const Selection::Kind kind = shared.kind;
    const bool fits = shared.count <= channel_.list_capacity;
    const size_t row = token * channel_.list_capacity;
    if (kind == Selection::Kind::kAll || kind == Selection::Kind::kThreshold) {
      selections_[token] = {kind};
    } else if (kind == Selection::Kind::kList && fits) {
      selections_[token] = {kind, channel_.lists.subspan(row, shared.count)};
    } else if (kind == Selection::Kind::kExperts && fits && !channel_.weights.empty()) {
      selections_[token] = {kind, channel_.lists.subspan(row, shared.count),
                            channel_.weights.subspan(row, shared.count)};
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
