// For LD_PRELOAD: starts a thread before main(), with no signal blocked, as some libraries do.

#include <unistd.h>

#include <thread>

__attribute__((constructor)) static void start_early_thread() {
  std::thread([] {
    while (true) pause();
  }).detach();
}
