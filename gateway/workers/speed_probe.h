#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "common/link/cold_server.h"
#include "gateway/plan/cold_load.h"

namespace hearth {

// Times CPU workers on a sample of the model's own neurons. They run at once, as they will in a
// step, so those that share cores or memory show it. Each may use it from a thread of its own.
class SpeedProbe {
 public:
  SpeedProbe(const Model& model, size_t workers);

  ColdLoad load(size_t threads) const;

  // The worker must have had that load. It goes on for a little while the others are still timed.
  void time(size_t worker, ColdBackend& backend, FunctionRef<void()> progress);

  // Bytes of weights per second, once every time() has returned.
  std::span<const double> speeds() const { return speeds_; }

 private:
  ColdLoad sample_;
  double sample_bytes_ = 0;
  size_t width_;
  std::atomic<size_t> unfinished_;
  std::vector<double> speeds_;
};

// In proportion to the speeds, or equal if those are close: a split that followed the noise in
// them would round differently at each start.
std::vector<double> shares_for_speeds(std::span<const double> speeds);

}  // namespace hearth
