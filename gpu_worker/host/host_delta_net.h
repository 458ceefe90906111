#pragma once

#include <array>
#include <vector>

#include "common/base/thread_pool.h"
#include "common/kernels/kernels.h"
#include "gpu_worker/operations.h"

namespace hearth {

// DeltaNetOp on the CPU. A task is one key head of one sequence, with its value heads, so no task
// waits for another. A part of HostDevice.
class HostDeltaNet {
 public:
  HostDeltaNet(const Kernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

  void run(const DeltaNetOp& op);

 private:
  // Their vectors and a strip of the state fit in L1 or L2.
  static constexpr size_t kTokensAtOnce = 32;

  using Vectors =
      std::array<float, (kTokensAtOnce + DeltaNetShape::kMaxTaps) * DeltaNetShape::kMaxHeadWidth>;
  struct Scratch {
    Vectors inputs, queries, keys, values, results;
    std::array<float, size_t{DeltaNetShape::kMaxHeadWidth} * DeltaNetShape::kMaxHeadWidth> state;
  };

  // Up to kTokensAtOnce of a run's tokens, numbered as for DeltaNetOp::input(). They are all
  // settled, or are the tentative ones.
  struct Stretch {
    const StateRun& run;
    uint32_t first, tokens;
  };

  void convolve(const DeltaNetOp& op, const Stretch& stretch, uint32_t channel, size_t width,
                Vectors& inputs, Vectors& out) const;
  void run_key_head(const DeltaNetOp& op, const Stretch& stretch, uint32_t head,
                    Scratch& scratch) const;
  void run_value_head(const DeltaNetOp& op, const Stretch& stretch, uint32_t head,
                      Scratch& scratch) const;

  const Kernels& kernels_;
  ThreadPool& pool_;
  std::vector<Scratch> scratch_;  // One per thread.
};

}  // namespace hearth
