#pragma once

#include <vector>

#include "common/base/thread_pool.h"
#include "common/kernels/kernels.h"
#include "common/neurons/chunk_sums.h"
#include "common/neurons/ffn_job.h"
#include "common/neurons/neuron_set.h"

namespace hearth {

// A few tokens, each through its own selection. One task takes a chunk of neurons through gate, up
// and down, so threads meet only to add up the chunks. A part of NeuronRunner.
class ListedFfn {
 public:
  static constexpr size_t kMaxTokens = 32;

  ListedFfn(const Kernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

  FfnStats run(const NeuronSet& set, const Inputs& inputs, const FfnJob& job);

 private:
  const Kernels& kernels_;
  ThreadPool& pool_;
  ChunkSums sums_;
  std::vector<int32_t> integer_sums_;  // One tile per thread.
  std::vector<FfnStats> chunk_stats_;
};

}  // namespace hearth
