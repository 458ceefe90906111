#pragma once

#include <vector>

#include "gpu_worker/forward_pass.h"

namespace hearth {

// The pass of a second model, which drafts. All of it is hot, so it keeps its own table of experts
// and the gateway knows nothing of them. Borrows its arguments. Not thread-safe.
class DraftPass {
 public:
  // `limits`, `devices` and `link` are those of `first`.
  DraftPass(const Model& model, size_t context_length, const StepLimits& limits,
            const DeviceChoice& devices, WeightLoader& loader, const PassLink& link,
            const ForwardPass& first);

  void run(std::span<const GpuInstruction> program) { pass_.run(program); }

 private:
  PassLink with_own_experts(PassLink link);

  StepLimits limits_;
  std::vector<ExpertPlace> places_;
  std::vector<uint32_t> routes_;
  ForwardPass pass_;
};

}  // namespace hearth
