#include "common/link/mailbox_server.h"

#include <algorithm>
#include <vector>

#include "common/link/gpu_program.h"

namespace hearth {

template <typename Command>
MailboxServer<Command>::MailboxServer(const SharedMemory& memory, Mailbox& mailbox,
                                      std::span<const Command> commands, Handler& handler)
    : memory_(memory),
      mailbox_(mailbox),
      commands_(commands),
      handler_(handler),
      thread_([this](const std::stop_token& stop) { serve(stop); }) {}

template <typename Command>
MailboxServer<Command>::~MailboxServer() {
  thread_.request_stop();
  mailbox_.doorbell.store_and_wake(mailbox_.doorbell.load() + 1);
}

template <typename Command>
void MailboxServer<Command>::serve(const std::stop_token& stop) {
  std::vector<Command> commands;
  commands.reserve(commands_.size());
  for (uint32_t step = mailbox_.done.load(); !stop.stop_requested();) {
    mailbox_.doorbell.sleep_while(step, SharedWord::kForever);
    step = mailbox_.doorbell.load();
    if (stop.stop_requested()) return;
    try {
      const size_t count = mailbox_.command_count;
      commands.assign(commands_.begin(), commands_.begin() + std::min(count, commands_.size()));
      if (count > commands_.size()) {
        fail(ErrorCode::kInternal, "a step claims {} commands, in room for {}", count,
             commands_.size());
      }
      handler_.run_step(commands, stop);
    } catch (const std::exception& exception) {
      mailbox_.report_failure(to_error(exception).what());
      release_fences(commands);
    }
    mailbox_.done.store_and_wake(step);
  }
}

template <typename Command>
void MailboxServer<Command>::release_fences(std::span<const Command> commands) const {
  for (const Command& command : commands) {
    try {
      if (command.signal != 0) memory_.at<Fence>(command.signal).signal();
    } catch (const Error&) {
      continue;  // Nobody can be waiting on a fence that does not exist.
    }
  }
}

template class MailboxServer<CpuCommand>;
template class MailboxServer<GpuInstruction>;

}  // namespace hearth
