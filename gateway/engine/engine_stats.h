#pragma once

#include <vector>

#include "gateway/engine/scheduler.h"

namespace hearth {

// What an engine has done since it started. A plain value.
struct EngineStats : Scheduler::State {
  // Steps that hold any prompt token are prefill; the others are decode.
  struct Phase {
    uint64_t tokens = 0;  // Rejected ones do not count.
    double seconds = 0;
    uint64_t bytes_read = 0;
    uint64_t vram_bytes_read = 0;     // The part of them that came from VRAM.
    uint64_t ffn_bytes_read = 0;      // The part that FFNs and predictors read.
    std::vector<WorkerWork> workers;  // The GPU worker, then each CPU worker. None at first.
    uint64_t hot_fired = 0;           // Hot neurons whose activation was not 0.
    uint64_t cold_fired = 0;

    ExpertCounts experts;
    uint64_t drafted_tokens = 0;
    uint64_t accepted_tokens = 0;

    void add(const StepResult& step);
    // A drafter's step takes time and reads bytes, but its neurons are no token's.
    void add_drafting(const StepResult& step);
    // What has been added since `then`, an earlier copy.
    Phase since(const Phase& then) const;

    uint64_t computed_tokens() const { return tokens + drafted_tokens - accepted_tokens; }
    double tokens_per_second() const { return tokens > 0 ? tokens / seconds : 0; }
    // The hits' share of the experts' picks, or in a dense model the hot neurons' share of the
    // firing. NaN if a CPU worker does not count that.
    double gpu_load_share() const;
    double expert_uploads_per_token() const {
      return tokens > 0 ? static_cast<double>(experts.uploads) / tokens : 0;
    }
  };

  uint64_t steps = 0;
  Phase prefill, decode;
  uint64_t generated_tokens = 0;
  uint64_t hot_neurons_run = 0;
  uint64_t cold_neurons_run = 0;
  size_t restarts = 0;
  Latencies latencies;
};

}  // namespace hearth
