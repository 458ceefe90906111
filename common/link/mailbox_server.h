#pragma once

#include <span>
#include <stop_token>
#include <thread>

#include "common/link/protocol_v1.h"
#include "common/link/shared_memory.h"

namespace hearth {

// A worker's end of a mailbox: a thread that sleeps until the doorbell rings and then runs the
// step. If that throws, it reports the error and sets the step's fences, so that nobody hangs.
// `Command` is CpuCommand or GpuInstruction.
template <typename Command>
class MailboxServer {
 public:
  class Handler {
   public:
    virtual ~Handler() = default;
    // The commands are a private copy. Once `stop` is requested, do not wait for fences.
    virtual void run_step(std::span<const Command> commands, const std::stop_token& stop) = 0;
  };

  // Borrows all of its arguments. `commands` is the room for them in `memory`.
  MailboxServer(const SharedMemory& memory, Mailbox& mailbox, std::span<const Command> commands,
                Handler& handler);
  ~MailboxServer();

 private:
  void serve(const std::stop_token& stop);
  void release_fences(std::span<const Command> commands) const;

  const SharedMemory& memory_;
  Mailbox& mailbox_;
  std::span<const Command> commands_;
  Handler& handler_;
  std::jthread thread_;
};

}  // namespace hearth
