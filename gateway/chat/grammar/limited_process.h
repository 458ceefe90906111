#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

#include "common/base/function_ref.h"

namespace hearth {

struct ProcessLimits {
  std::chrono::seconds cpu_time, wall_time;
  size_t memory_bytes;  // Beyond what the caller has.
};

// Runs `work` in a fork of this process. So it can be
// stopped, and a crash is its own. It must use no lock that another thread may hold, other than the
// allocator's. What it throws is bad input, and so is passing a limit, for which the message starts
// with `subject`. Throws kCancelled soon after `is_gone` is true. Thread-safe.
void run_limited(FunctionRef<void()> work, const ProcessLimits& limits, std::string_view subject,
                 FunctionRef<bool()> is_gone);

}  // namespace hearth
