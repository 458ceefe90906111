#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/link/step_table.h"
#include "common/model/profile.h"
#include "common/neurons/ffn_job.h"

namespace hearth {

// One sequence's part of a step. Its spans are borrowed.
struct Slice {
  std::span<const int32_t> tokens;  // Consecutive in their sequence.
  size_t first_position = 0;
  std::span<const uint32_t> pages;  // The sequence's KV pages, up to the last of these tokens.
  size_t outputs = 0;               // This many of the last tokens get logits.
  bool sparse = false;  // Step::choices apply to its tokens, but for a profile's dense positions.
  uint32_t slot = 0;    // Of its recurrent state and its rings, which go on from its last slice.
  // Checkpoints that the slot is filled from before the step, and copied to after it.
  std::optional<uint32_t> restore, save;
  // A tentative token may yet be rejected, and the next slice replays those that were not. See
  // StateRun.
  size_t replayed = 0;
  size_t tentative = 0;
};

// One pass through the model, for some tokens of some sequences. Its spans are borrowed.
struct Step {
  StepKind kind = StepKind::kPrompt;
  std::vector<Slice> slices;
  bool no_skip = false;                  // Computes even the neurons that are known to add 0.
  std::span<const LayerChoice> choices;  // One per layer, or none for `exact`.
  bool observe = false;                  // The workers must have been started for that.
  std::span<const float> hidden;         // For an MTP head: the hidden state before each token.

  size_t tokens() const {
    size_t count = 0;
    for (const Slice& slice : slices) count += slice.tokens.size();
    return count;
  }
  size_t tentative_tokens() const {
    size_t count = 0;
    for (const Slice& slice : slices) count += slice.tentative;
    return count;
  }
};

// What one worker did in some steps. The rest of their time, it had no commands.
struct WorkerWork {
  FfnStats stats;  // The GPU worker's bytes include attention and the head.
  double busy_seconds = 0;
  double wait_seconds = 0;  // For the other side.

  WorkerWork& operator+=(const WorkerWork& other) {
    stats += other.stats;
    busy_seconds += other.busy_seconds;
    wait_seconds += other.wait_seconds;
    return *this;
  }
};

// Whether every CPU worker that had work gave this count. The protocol lets one leave it at 0, and
// then the totals that it is part of are unknown.
inline bool all_report(std::span<const WorkerWork> workers, uint64_t FfnStats::*count) {
  return std::ranges::none_of(
      workers.subspan(workers.empty() ? 0 : 1), [count](const WorkerWork& work) {
        return (work.busy_seconds > 0 || work.stats.neurons_run > 0) && work.stats.*count == 0;
      });
}

// What became of the router's picks in some steps.
struct ExpertCounts {
  uint64_t picks = 0;
  uint64_t hits = 0;     // Those whose expert was hot.
  uint64_t uploads = 0;  // Experts that went to the GPU worker.

  double hit_share() const { return static_cast<double>(hits) / static_cast<double>(picks); }

  ExpertCounts& operator+=(const ExpertCounts& other) {
    picks += other.picks;
    hits += other.hits;
    uploads += other.uploads;
    return *this;
  }
};

struct StepResult {
  std::span<const float> logits;  // [outputs][vocabulary], in order. Valid until the next step.
  FfnStats gpu;
  FfnStats cpu;
  uint64_t vram_bytes_read = 0;         // That part of gpu.bytes_read.
  uint64_t ffn_bytes_read = 0;          // On both sides, predictors included.
  std::span<const float> observed;      // If asked for, the FFNs' inputs: [layers][tokens][width].
  std::span<const WorkerWork> workers;  // The GPU worker, then each CPU worker.
  ExpertCounts experts;    // Those of a step with tentative tokens wait for conclude().
  bool is_typical = true;  // In its time, for a step of that size.
  // With an MTP head: [tokens][width], after the output norm. Valid until the next step.
  std::span<const float> hidden;
};

// What the engine needs of the workers. Not thread-safe. After an error it is of no further use.
class StepRunner {
 public:
  virtual ~StepRunner() = default;

  virtual StepResult run(const Step& step) = 0;

  // The caller has sampled from the latest step, and accepted so many of each slice's tentative
  // tokens. Returns what that adds to StepResult::experts.
  virtual ExpertCounts conclude(const Step& /*step*/, std::span<const size_t> /*accepted*/) {
    return {};
  }

  // Between steps: throws if a worker has failed.
  virtual void check() = 0;
};

}  // namespace hearth
