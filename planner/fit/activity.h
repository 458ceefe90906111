#pragma once

#include <vector>

#include "common/kernels/weight_loader.h"
#include "common/model/profile.h"
#include "planner/fit/table.h"

namespace hearth {

// What a layer's neurons do for some tokens. Every table is [tokens][neurons].
struct Activity {
  Table opened;  // After the activation.
  Table up;      // Empty with no gate.
  Table raw;     // Before the activation; kept only for a ReLU.

  size_t tokens() const { return opened.rows; }
  size_t neurons() const { return opened.columns; }

  // `at` counts through a table.
  float value(size_t at) const { return opened.values[at] * (up.rows > 0 ? up.values[at] : 1); }
};

// One layer's gate and up in RAM, to run observed inputs through. Borrows its arguments.
class LayerBench {
 public:
  LayerBench(const FfnSpec& ffn, ThreadPool& pool);

  const FfnSpec& ffn() const { return ffn_; }
  ThreadPool& pool() const { return pool_; }

  // Tokens whose Activity stays within a bound on memory.
  static size_t max_tokens(const FfnSpec& ffn);

  // `inputs` is [tokens][width]. It is thinned out to max_tokens().
  Activity activity(const Table& inputs) const;
  Table scores(const Predictor& predictor, const Table& inputs) const;

  // The length of each neuron's column of `down`.
  std::vector<float> down_norms() const;

 private:
  const FfnSpec& ffn_;
  ThreadPool& pool_;
  HostWeightMemory memory_;
  RowMatrix gate_, up_;
};

// `scores` is needed only for a predictor.
NeuronRates count_rates(const Activity& activity, const Table& scores,
                        const Thresholding& thresholding, const LayerChoice& choice);

}  // namespace hearth
