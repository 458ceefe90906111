#pragma once

#include <vector>

#include "common/kernels/weight_loader.h"
#include "common/link/cold_server.h"
#include "common/neurons/neuron_runner.h"

namespace hearth {

// The stock worker's neurons, and the threads that run them. Not thread-safe.
class ColdNeurons final : public ColdBackend {
 public:
  explicit ColdNeurons(size_t threads) : pool_(threads), runner_(select_kernels(), pool_) {}

  // Layers are numbered in the order in which they are added.
  void add_layer(const FfnSpec& ffn, std::span<const uint32_t> neurons,
                 const Thresholding& thresholding, TensorReader::Cache cache,
                 FunctionRef<void()> progress);

  FfnStats run(size_t layer, const FfnJob& job, FunctionRef<void()> progress) override;
  void lend(size_t layer, size_t first_group, size_t groups, std::span<std::byte> block) override;

 private:
  const NeuronSet& set_of(size_t layer) const;

  ThreadPool pool_;
  HostWeightMemory memory_;
  std::vector<NeuronSet> layers_;
  NeuronRunner runner_;
};

}  // namespace hearth
