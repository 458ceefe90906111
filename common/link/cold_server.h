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
  FfnStats perform(const CpuCommand& command);
  FfnJob read_job(const CpuCommand& command);

  const SharedMemory& memory_;
  ColdChannel channel_;
  ColdBackend& backend_;
  std::vector<Selection> selections_;
  MailboxServer<CpuCommand> server_;  // Last, so that its thread ends first.
};

}  // namespace hearth
