#pragma once

#include <cstddef>
#include <cstdint>

// Where a model's experts are during a step. Internal: both ends are of one build.

namespace hearth {

inline constexpr size_t kMaxCpuWorkers = 64;

struct ExpertPlace {
  static constexpr uint32_t kCold = UINT32_MAX;
  static constexpr uint64_t kUnit = 256;

  uint32_t start = kCold;  // Of its copy in the GPU worker's pool, in units.
  uint16_t worker = 0;     // The CPU worker that computes it while it is cold,
  uint16_t position = 0;   // and its place in that worker's list.

  constexpr bool hot() const { return start != kCold; }
  constexpr uint64_t offset() const { return start * kUnit; }
};

// An expert on its way into the pool, which may outlast the step. The rest are offsets in shared
// memory.
struct ExpertSwap {
  uint64_t target;  // In the pool.
  uint64_t bytes;
  uint64_t block;
  uint64_t lent;    // The fence that a CPU worker sets when it has filled the block.
  uint64_t landed;  // The one that the GPU worker sets when the copy is complete.
};

}  // namespace hearth
