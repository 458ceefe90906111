#pragma once

#include <algorithm>
#include <cstddef>

namespace hearth {

// How often some kind of guess has lately been right. A plain value.
class Acceptance {
 public:
  // The chance that the next is. With few guesses to go by, it leans on `prior`.
  double chance(double prior) const {
    constexpr double kPriorWeight = 2;
    return (right_ + kPriorWeight * prior) / (all_ + kPriorWeight);
  }

  void record(bool right) {
    constexpr double kMemory = 0.96;
    scale(kMemory);
    right_ += right ? 1 : 0;
    all_ += 1;
  }

  // For a step with no such guess, so that one which has failed is tried again in time.
  void fade() { scale(0.99); }

  // As a start for another text, which soon outweighs it.
  Acceptance weakened() const {
    constexpr double kWeight = 3;
    Acceptance weaker = *this;
    weaker.scale(kWeight / std::max(all_, kWeight));
    return weaker;
  }

 private:
  void scale(double factor) {
    // Subnormal numbers are slow.
    all_ = all_ < 1e-6 ? 0 : all_ * factor;
    right_ = right_ < 1e-6 ? 0 : right_ * factor;
  }

  double right_ = 0;
  double all_ = 0;
};

}  // namespace hearth
