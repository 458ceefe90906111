#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/clock.h"
#include "common/link/word.h"
#include "common/neurons/ffn_job.h"

// What a CPU worker sees of a step in shared memory. Other people's workers are built on these
// layouts, which docs/reference/worker-protocol.md specifies, so they are frozen.
namespace hearth {

enum class CpuOperation : uint32_t {
  kCold = 1,  // Waits for the FFN's input, writes its neurons' share of the output, and signals.
  kLend = 2,  // Waits for room, writes a piece of its neurons or an expert, and signals.
};

struct CpuCommand {
  static constexpr uint16_t kNoSkip = 1;
  static constexpr uint16_t kPollFence = 2;
  // Its layer has experts. Such a command is cancelled if its `signal` is set before it begins.
  static constexpr uint16_t kExperts = 4;

  CpuOperation operation;
  uint32_t layer;
  uint32_t tokens;
  uint16_t flags;
  uint16_t reserved;
  uint64_t wait;    // The offset of a fence, or 0 for none.
  uint64_t signal;  // The offset of a fence.
  uint64_t piece;   // For kLend: the offset to write at, and below, what to write.
  uint32_t first_group;
  uint32_t groups;
  uint32_t neurons;
  float threshold;  // For kCold.
  uint32_t expert;  // For kLend with kExperts: a position.
  uint32_t reserved_tail;

  bool has_experts() const { return (flags & kExperts) != 0; }
  bool lends_expert() const { return operation == CpuOperation::kLend && has_experts(); }
};

// How many of a step's commands come before the Lends that a worker may do ahead of their turn.
inline size_t commands_in_turn(std::span<const CpuCommand> commands) {
  const auto may_go_early = [](const CpuCommand& command) {
    return command.lends_expert() && command.wait == 0;
  };
  return commands.rend() - std::find_if_not(commands.rbegin(), commands.rend(), may_go_early);
}

struct WorkResult {
  uint64_t neurons_run;
  uint64_t bytes_read;
  uint64_t nanoseconds;
  uint64_t neurons_fired;
  uint64_t started_ns;  // On CLOCK_MONOTONIC, once its fence was set. 0 if unknown.
  std::array<uint64_t, 3> reserved;

  // For work that ends now.
  static WorkResult of(const FfnStats& stats, uint64_t started_ns) {
    return {stats.neurons_run, stats.bytes_read, monotonic_ns() - started_ns, stats.neurons_fired,
            started_ns};
  }
  FfnStats stats() const { return {neurons_run, bytes_read, neurons_fired}; }
};

struct Mailbox {
  // The gateway writes these.
  alignas(64) SharedWord doorbell;
  uint32_t command_count;
  // The worker writes the rest.
  alignas(64) SharedWord done;
  SharedWord progress;
  SharedWord failed;
  alignas(64) std::array<char, 384> message;

  void note_progress() { progress.store(progress.load() + 1); }
  void report_failure(std::string_view text) {
    message[text.copy(message.data(), message.size() - 1)] = '\0';
    failed.store(1);
  }
  std::string failure() const { return {message.begin(), std::ranges::find(message, '\0')}; }
};

static_assert(sizeof(CpuCommand) == 64 && offsetof(CpuCommand, piece) == 32);
static_assert(offsetof(CpuCommand, expert) == 56);
static_assert(sizeof(WorkResult) == 64);
static_assert(sizeof(Mailbox) == 512 && offsetof(Mailbox, failed) == 72);

}  // namespace hearth
