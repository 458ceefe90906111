#pragma once

#include <memory>
#include <optional>
#include <span>

#include "gateway/plan/cold_load.h"
#include "gateway/plan/options.h"
#include "gateway/workers/worker.h"

namespace hearth {

// One CPU worker with no GPU worker beside it: its caller gives it each command. The link, the
// deadline and the errors are those of a real run. After an error it is spent. Not thread-safe.
class LoneWorker {
 public:
  static constexpr size_t kLongestStep = 3;

  // Starts or attaches to CPU worker `index` of the options, and returns once it has answered.
  // Only a command that cannot be started is bad input.
  explicit LoneWorker(const LaunchOptions& options, size_t index = 0);
  ~LoneWorker();

  const WorkerClient::Description& description() const { return worker_->description(); }

  // If not, commands go over gRPC.
  bool shares_memory() const { return worker_->shares_memory(); }

  // From now on a load or a command that takes longer is a stall, whatever progress it shows.
  void limit_calls(double seconds) { call_limit_seconds_ = seconds; }

  // Once. `piece_bytes` is the room for what it lends, and `commands` the most in a step by hand.
  void load(ColdLoad load, size_t piece_bytes = 0, size_t commands = kLongestStep);

  // Hands the worker the job as it is, right or wrong. Over shared memory it must fit the load's
  // tokens, width and longest layer.
  FfnStats run(size_t layer, const FfnJob& job);

  // Closes a started worker's lifeline, which spends it. False if it outlives the timeout.
  bool exit();

  // Spends it, so that a started worker gets no time to exit.
  void abandon() { idle_and_well_ = false; }

  bool spent() const { return !idle_and_well_; }

  // After an error.
  enum class Fault { kReported, kDied, kStalled };
  Fault fault() const;

  // The rest takes a step over shared memory by hand, after load().

  const SharedMemory& memory() const { return *memory_; }
  ColdChannel channel() const { return {*memory_, layout_->cold[0], layout_->shape}; }

  // These reset the command's fences. `place` is its index in the step.
  CpuCommand cold_command(size_t place, size_t layer, const FfnJob& job);
  CpuCommand lend_command(size_t layer, size_t first_group, size_t groups, size_t neurons);
  CpuCommand lend_expert_command(size_t layer, size_t position);

  // Its output too, so that what the worker leaves alone shows.
  void write_job(const FfnJob& job);
  void ring(std::span<const CpuCommand> commands);
  void await_signal(const CpuCommand& command);
  void await_step();

 private:
  void await(FunctionRef<bool()> done);
  void await_call();
  FfnStats run_shared(size_t layer, const FfnJob& job);
  CpuCommand with_clear_fences(const CpuCommand& command);

  double timeout_seconds_;
  double call_limit_seconds_ = 0;  // 0 is none.
  Descriptor unsized_memory_;
  std::optional<LinkLayout> layout_;
  std::optional<SharedMemory> memory_;
  std::unique_ptr<Worker> worker_;
  bool idle_and_well_ = false;
  bool stalled_ = false;
};

}  // namespace hearth
