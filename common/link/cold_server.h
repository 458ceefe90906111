#pragma once

#include <cstddef>
#include <vector>

#include "common/base/function_ref.h"
#include "common/link/layout.h"
#include "common/link/mailbox_server.h"
#include "common/neurons/ffn_job.h"

namespace hearth {

// Computes cold neurons: here, or at the far end of a gRPC stream. One call at a time.
class ColdBackend {
 public:
  virtual ~ColdBackend() = default;

  // Calls `progress` now and then, on the caller's thread, while the work advances.
  virtual FfnStats run(size_t layer, const FfnJob& job, FunctionRef<void()> progress) = 0;

  // Whether it has the GPU worker's own kernels. An answer that is not finite is then the model's
  // doing, and goes on to fail its request in the logits, as that of a hot neuron does.
  virtual bool is_stock() const { return false; }

  // Writes groups of its neurons as a piece. Only a worker that offers this is asked.
  virtual void lend(size_t /*layer*/, size_t /*first_group*/, size_t /*groups*/,
                    std::span<std::byte> /*block*/) {
    bad_input("this worker does not lend its neurons");
  }

  // The same for up to `count` bytes of an expert, from byte `first` on. True if they end it.
  virtual bool lend_expert(size_t /*layer*/, size_t /*position*/, size_t /*first*/,
                           size_t /*count*/, std::span<std::byte> /*block*/) {
    bad_input("this worker does not lend its experts");
  }

  // While a GPU runs a step, the gaps between commands are too short to sleep in.
  virtual void stay_awake(bool /*awake*/) {}
};

// Answers the commands in shared memory, on a thread of its own. The stock CPU worker runs
// one. So does the gateway on behalf of each gRPC worker, and the GPU worker cannot tell which.
class ColdServer final : private MailboxServer<CpuCommand>::Handler {
 public:
  // Borrows `memory` and `backend`.
  ColdServer(const SharedMemory& memory, const ColdChannel& channel, ColdBackend& backend)
      : memory_(memory),
        channel_(channel),
        backend_(backend),
        selections_(channel.selections.size()),
        server_(memory, channel.mailbox, channel.commands, *this) {}

 private:
  void run_step(std::span<const CpuCommand> commands, const std::stop_token& stop) override;
  void answer(size_t index, const CpuCommand& command);
  void lend_while_idle(std::span<const CpuCommand> commands, const Fence& awaited);
  bool lend_part(size_t index, const CpuCommand& command, size_t bytes);
  void signal(const CpuCommand& command);
  FfnStats perform(const CpuCommand& command);
  FfnJob read_job(const CpuCommand& command);

  const SharedMemory& memory_;
  ColdChannel channel_;
  ColdBackend& backend_;
  std::vector<Selection> selections_;
  size_t next_lend_ = 0;              // Of the commands that end the step and wait for nothing.
  size_t lent_bytes_ = 0;             // Of the expert that is being lent.
  MailboxServer<CpuCommand> server_;  // Last, so that its thread ends first.
};

}  // namespace hearth
