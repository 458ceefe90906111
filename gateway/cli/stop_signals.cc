#include "gateway/cli/stop_signals.h"

#include <unistd.h>

namespace hearth {
namespace {

// For a thread that a library started before main(), as OpenBLAS does where CBC finds it: the
// thread blocks the signal from now on, and sends it again.
void pass_on(int number, siginfo_t* /*info*/, void* context) {
  sigaddset(&static_cast<ucontext_t*>(context)->uc_sigmask, number);
  kill(getpid(), number);
}

}  // namespace

void block_everywhere(int signal) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, signal);
  pthread_sigmask(SIG_BLOCK, &one, nullptr);
  struct sigaction action {};
  action.sa_sigaction = pass_on;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(signal, &action, nullptr);
}

StopSignals::StopSignals() {
  sigemptyset(&signals_);
  for (const int number : {SIGINT, SIGTERM}) {
    sigaddset(&signals_, number);
    block_everywhere(number);
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

std::stop_token StopSignals::drain_on_signal() {
  draining_wanted_ = true;
  return drain_.get_token();
}

void StopSignals::watch(const std::stop_token& stop) {
  const pthread_t self = pthread_self();
  const std::stop_callback wake(stop, [self] { pthread_kill(self, SIGINT); });
  for (int number = 0; sigwait(&signals_, &number) == 0 && !stop.stop_requested();) {
    if (!draining_wanted_) _exit(0);
    if (!drain_.request_stop()) _exit(1);
  }
}

}  // namespace hearth
