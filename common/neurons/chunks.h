#pragma once

#include <algorithm>
#include <cstddef>

#include "common/base/arithmetic.h"
#include "common/kernels/kernels.h"

namespace hearth {

// The runs of groups whose shares of the output are summed apart, and then added in order. They
// depend on the set alone, so the sum's bits do not depend on threads or on the batch.
class Chunks {
 public:
  struct Range {
    size_t first;
    size_t count;
  };

  explicit Chunks(const DownMatrix& down)
      : groups_(down.groups),
        step_(std::clamp<size_t>(ceil_div(groups_, kWanted), kMinGroups, DownBlock::kMaxGroups)) {}

  size_t size() const { return ceil_div(groups_, step_); }
  Range operator[](size_t chunk) const {
    return {chunk * step_, std::min(step_, groups_ - chunk * step_)};
  }

 private:
  // Enough to keep 16 threads even, and few enough that adding them up costs little.
  static constexpr size_t kWanted = 48;
  // Each of a chunk's products starts with cache misses, which fewer rows would not repay.
  static constexpr size_t kMinGroups = 4;

  size_t groups_;
  size_t step_;
};

}  // namespace hearth
