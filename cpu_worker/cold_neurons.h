#pragma once

#include <vector>

#include "common/kernels/weight_loader.h"
#include "common/neurons/neuron_runner.h"
#include "cpu_worker/service/worker_kind.h"

namespace hearth {

// The stock worker's neurons, and the threads that run them. Not thread-safe.
class ColdNeurons final : public NeuronStore {
 public:
  explicit ColdNeurons(size_t threads) : pool_(threads), runner_(select_kernels(), pool_) {}

  void add_layer(const FfnSpec& ffn, std::span<const uint32_t> neurons,
                 const Thresholding& thresholding, TensorReader::Cache cache,
                 FunctionRef<void()> progress) override;

  FfnStats run(size_t layer, const FfnJob& job, FunctionRef<void()> progress) override;
  bool is_stock() const override { return true; }
  void lend(size_t layer, size_t first_group, size_t groups, std::span<std::byte> block) override;

 private:
  ThreadPool pool_;
  HostWeightMemory memory_;
  std::vector<NeuronSet> layers_;
  NeuronRunner runner_;
};

}  // namespace hearth
