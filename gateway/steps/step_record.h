#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/link/gpu_program.h"
#include "common/link/protocol_v1.h"
#include "common/link/step_table.h"
#include "gateway/engine/step.h"

namespace hearth {

// What the workers left in shared memory of a step that has ended. A view. Other people's workers
// write some of it, so any value may occur.
struct StepRecord {
  struct CpuWorker {
    std::span<const CpuCommand> commands;
    std::span<const WorkResult> results;  // One for each command.
  };

  uint64_t started_ns = 0;  // When the gateway began to write the step.
  uint64_t ended_ns = 0;
  StepKind kind = StepKind::kPrompt;
  size_t tokens = 0;
  size_t outputs = 0;
  WorkResult gpu_total{};
  std::span<const GpuInstruction> program;
  std::span<const WorkResult> gpu_results;  // One for each instruction, or none if not timed.
  std::vector<CpuWorker> cpu_workers;
  ExpertCounts experts;
};

}  // namespace hearth
