#include "common/link/word.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "common/base/clock.h"
#include "common/base/spin.h"

namespace hearth {

void SharedWord::store_and_wake(uint32_t value) {
  store(value);
  syscall(SYS_futex, &value_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

bool SharedWord::sleep_while(uint32_t value, Duration timeout) const {
  const Stopwatch watch;
  while (load() == value) {
    const int64_t left = (timeout - watch.elapsed()).count();
    if (left <= 0) return false;
    const timespec limit{left / 1'000'000'000, left % 1'000'000'000};
    syscall(SYS_futex, &value_, FUTEX_WAIT, value, timeout == kForever ? nullptr : &limit, nullptr,
            0);
  }
  return true;
}

bool SharedWord::poll_while(uint32_t value, Duration timeout) const {
  // A GPU takes well under this for a layer of decoding, and the shortest nap costs about 60 µs.
  constexpr Duration kSpin = std::chrono::milliseconds(1);
  const Stopwatch watch;
  while (load() == value) {
    const Duration waited = watch.elapsed();
    if (waited >= timeout) return false;
    if (waited < kSpin) {
      relax();
    } else {
      sleep_while(value, std::min(waited / 16, kSpin));
    }
  }
  return true;
}

}  // namespace hearth
