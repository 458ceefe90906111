#pragma once

#include <map>
#include <vector>

#include "gateway/engine/step.h"
#include "gateway/steps/step_record.h"

namespace hearth {

// Tells each worker's busy time from its waits. Not thread-safe.
//
// A CUDA graph shows nothing of its inside. So of the decode steps of each size, one in
// kTimedEvery runs without it and is timed, and the GPU counts as being busy that long in the rest.
class WorkMeter {
 public:
  static constexpr uint64_t kTimedEvery = 256;

  explicit WorkMeter(bool uses_graphs) : uses_graphs_(uses_graphs) {}

  bool wants_timing(const Step& step) const;
  // False for a decode step that will record its graph, or run without it.
  bool is_typical(const Step& step) const;

  // The GPU worker, then each CPU worker. Valid until the next call.
  std::span<const WorkerWork> read(const StepRecord& record);

 private:
  struct Size {
    uint64_t steps = 0;
    uint64_t busy_ns = UINT64_MAX;
  };

  uint64_t gpu_busy_ns(const StepRecord& record);

  bool uses_graphs_;
  std::map<size_t, Size> sizes_;  // By the number of tokens.
  std::vector<WorkerWork> work_;
};

}  // namespace hearth
