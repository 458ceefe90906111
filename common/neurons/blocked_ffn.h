#pragma once

#include <vector>

#include "common/base/thread_pool.h"
#include "common/kernels/kernels.h"
#include "common/neurons/chunk_sums.h"
#include "common/neurons/chunks.h"
#include "common/neurons/ffn_job.h"
#include "common/neurons/neuron_set.h"

namespace hearth {

// Several tokens through every neuron, as matrix products. What a token does not select counts as
// zero. A part of NeuronRunner.
class BlockedFfn {
 public:
  BlockedFfn(const Kernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

  FfnStats run(const NeuronSet& set, const Inputs& inputs, const FfnJob& job);

 private:
  void run_chunks(const NeuronSet& set, const Inputs& inputs, const FfnJob& job);
  void activate(const NeuronSet& set, const Inputs& inputs, const FfnJob& job, Chunks::Range groups,
                size_t slot);
  void project_down(const DownMatrix& down, size_t tokens, float* out);

  const Kernels& kernels_;
  ThreadPool& pool_;
  std::vector<std::vector<float>> products_;  // For each thread: [lead, follower][tokens][rows]
  ChunkSums sums_;
  std::vector<float> values_;             // Activations, for a `down` that takes floats.
  std::vector<GroupInput> group_inputs_;  // Rounded activations, for any other.
  std::vector<FfnStats> group_stats_;
};

}  // namespace hearth
