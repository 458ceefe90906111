#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "common/base/arithmetic.h"
#include "common/base/grow.h"
#include "common/base/thread_pool.h"

namespace hearth {

// Each chunk's share of an FFN's output. Threads may fill different shares at once.
class ChunkSums {
 public:
  // The output has `values` numbers.
  void resize(size_t chunks, size_t values) {
    chunks_ = chunks;
    values_ = values;
    grow(shares_, chunks * values);
  }

  float* zeroed(size_t chunk) {
    float* share = shares_.data() + chunk * values_;
    std::fill_n(share, values_, 0.0F);
    return share;
  }

  // Adds the shares in their order, and overwrites `out`.
  void add_up(ThreadPool& pool, float* out) const {
    constexpr size_t kValuesPerTask = 1024;
    pool.run(ceil_div(values_, kValuesPerTask), [&](size_t task, size_t /*slot*/) {
      const size_t first = task * kValuesPerTask;
      const size_t count = std::min(kValuesPerTask, values_ - first);
      std::array<float, kValuesPerTask> sums{};
      for (size_t chunk = 0; chunk < chunks_; ++chunk) {
        const float* share = shares_.data() + chunk * values_ + first;
        for (size_t i = 0; i < count; ++i) sums[i] += share[i];
      }
      std::copy_n(sums.begin(), count, out + first);
    });
  }

 private:
  std::vector<float> shares_;  // [chunks][values]
  size_t chunks_ = 0, values_ = 0;
};

}  // namespace hearth
