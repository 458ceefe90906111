#pragma once

#include <thread>

namespace hearth {

// Tells the core that this thread is in a loop that waits.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

// Waits for another thread without sleeping. It offers its core every few microseconds, since on a
// crowded machine that thread may need it.
template <typename Condition>
void spin_until(Condition condition) {
  constexpr unsigned kSpinsPerYield = 128;
  for (unsigned spins = 1; !condition(); ++spins) {
    spins % kSpinsPerYield == 0 ? std::this_thread::yield() : relax();
  }
}

}  // namespace hearth
