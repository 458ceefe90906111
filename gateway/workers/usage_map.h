#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "gateway/plan/plan.h"
#include "gateway/steps/step_record.h"

namespace hearth {

class ExpertTraffic;

// Which parts of each layer are hot, and how much decoding has used them lately. A token's route
// tells of its text, so the picture is coarse: it sums hundreds of tokens of all requests, and
// changes only after dozens.
class UsageMap {
 public:
  static constexpr int kLevels = 10;

  // A layer's experts, or else its neurons in equal runs, the hot ones first.
  struct Row {
    bool has_experts = false;
    std::vector<bool> hot;
    std::vector<uint8_t> use;  // From 0 to kLevels - 1.
  };

  // Borrows the plan.
  explicit UsageMap(const Plan& plan);

  // After a decode step, on the engine's thread. `experts` may be null.
  void add(const StepRecord& step, const ExpertTraffic* experts);

  // Thread-safe.
  std::vector<Row> rows() const;

 private:
  void publish(const ExpertTraffic* experts);
  void draw_experts(size_t layer, const ExpertTraffic& experts, Row& row) const;
  void draw_neurons(size_t layer, Row& row) const;

  const Plan& plan_;
  // These counts fade.
  double tokens_ = 0, hot_fired_ = 0;
  std::vector<double> cold_fired_;  // By layer.
  std::vector<double> picks_;       // By expert, across the layers.
  size_t unpublished_ = 0;

  mutable std::mutex mutex_;  // Guards the rest.
  std::vector<Row> rows_;
};

}  // namespace hearth
