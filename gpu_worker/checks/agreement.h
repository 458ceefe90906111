#pragma once

#include "common/link/findings.h"
#include "common/memory/work_shape.h"
#include "gpu_worker/device.h"

namespace hearth {

enum class CheckDepth {
  kQuick,  // One small case of each decode kernel, for the commonest weight types.
  kFull,   // Every operation and weight type, for short and long steps.
};

// What a device must be opened with for compare_with_cpu(). The quick check comes before every
// load, so it must fit in the least VRAM budget.
constexpr WorkShape check_shape(CheckDepth depth) {
  const bool full = depth == CheckDepth::kFull;
  return {
      .tokens = 40, .width = full ? 2336U : 288U, .neurons = 96, .head_width = full ? 256U : 32U};
}
size_t check_arena_bytes(CheckDepth depth);

// Runs operations on random data, on `device` and on the CPU's plain kernels, and reports how far
// apart each result is.
void compare_with_cpu(Device& device, CheckDepth depth, Report report);

}  // namespace hearth
