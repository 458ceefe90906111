#pragma once

#include <atomic>
#include <csignal>
#include <stop_token>
#include <thread>

namespace hearth {

// Blocks it in this thread and in those that it starts. Any other thread does so when it gets it,
// and passes it on.
void block_everywhere(int signal);

// Takes SIGINT and SIGTERM on a thread of its own. While there is work to finish, the first asks
// for a drain; otherwise it exits at once, and the workers follow when their lifelines close.
// Create it before any other thread, so that they inherit the blocked signals.
class StopSignals {
 public:
  StopSignals();

  // From now on, the first signal only sets the token.
  std::stop_token drain_on_signal();

 private:
  void watch(const std::stop_token& stop);

  sigset_t signals_{};
  std::atomic<bool> draining_wanted_ = false;
  std::stop_source drain_;
  std::jthread thread_;
};

}  // namespace hearth
