#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace hearth {

// What decode steps of each size cost, and a round of drafting, from the times of recent ones. A
// cost is relative to the machine's present pace, so a longer context or a busy moment does not
// make the sizes that ran then look dear. What has not been timed lately is taken to be cheap, and
// so gets tried. Not thread-safe.
class StepCosts {
 public:
  explicit StepCosts(size_t max_tokens) : steps_(max_tokens + 1) {}

  void record_step(size_t tokens, double seconds);
  // After a step has been recorded.
  void record_round(double seconds) { rounds_.add(seconds / pace_); }

  bool knows(size_t tokens) const { return steps_[tokens].known(); }
  bool knows_more_than(size_t tokens) const {
    return std::ranges::any_of(std::span(steps_).subspan(tokens + 1), &Samples::known);
  }
  // `base` is a size that it knows, and at most `tokens`.
  double step(size_t tokens, size_t base) const;
  // Of a size that it knows, at the present pace.
  double seconds(size_t tokens) const { return steps_[tokens].typical() * pace_; }
  double round() const { return rounds_.known() ? rounds_.typical() : 0; }

 private:
  class Samples {
   public:
    void add(double value);
    void drop_oldest();
    // The first may have recorded a graph, or touched memory for the first time.
    bool known() const { return values_.size() >= 2; }
    double typical() const { return typical_; }

   private:
    std::vector<double> values_;
    double typical_ = 0;
  };

  std::vector<Samples> steps_;  // By their tokens.
  Samples rounds_;
  double pace_ = 0;  // Seconds for a cost of 1.
  size_t last_tokens_ = 0;
  uint64_t recorded_ = 0;
};

}  // namespace hearth
