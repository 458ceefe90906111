#pragma once

#include <optional>
#include <vector>

#include "common/link/layout.h"
#include "gateway/engine/step.h"
#include "gateway/plan/plan.h"
#include "gateway/steps/expert_cache.h"

namespace hearth {

// Keeps the table of experts in shared memory, and moves experts as the cache chooses. A slot
// leaves the table before the step in which it is filled, and returns only once the GPU worker has
// said that the copy is complete. Borrows its arguments. Not thread-safe.
class ExpertTraffic {
 public:
  struct Lending {
    size_t worker;
    CpuCommand command;
  };

  // Writes the table that the GPU worker loads by.
  ExpertTraffic(const SharedMemory& memory, const LinkLayout& layout, const Plan& plan);

  // After the step's header. The result must end the CPU workers' commands, and lasts until the
  // next call.
  std::span<const Lending> begin_step(const Step& step);
  // When the GPU worker has ended the step, and perhaps the CPU workers have not.
  void note_gpu_done();
  // Once every worker is done. If the step has tentative tokens, it counts no picks.
  ExpertCounts end_step(const Step& step);
  // This then counts all but those of the rejected ones.
  ExpertCounts accept(const Step& step, std::span<const size_t> accepted);

  ExpertPlace place(size_t layer, size_t expert) const {
    return places_[layer * layout_.shape.experts + expert];
  }
  // Those that were counted last, numbered across the layers.
  std::span<const uint32_t> picks() const { return picks_; }
  void save_usage() { usage_.save(); }

 private:
  // `accepted` may be empty.
  ExpertCounts count_picks(const Step& step, std::span<const size_t> accepted);
  void land_swaps();
  void vacate_borrowed_slots();
  size_t count_streamed() const;
  void start_swap(const ExpertCache::Swap& swap);
  void set_start(uint32_t expert, uint32_t start) {
    gpu_.expert_places[expert].start = places_[expert].start = start;
  }
  Fence& fence(uint64_t offset) const { return memory_.at<Fence>(offset); }

  const SharedMemory& memory_;
  const LinkLayout& layout_;
  const Plan& plan_;
  GpuChannel gpu_;
  std::vector<ExpertLayer> layers_;
  std::vector<ExpertPlace> places_;
  ExpertUsage usage_;
  ExpertCache cache_;
  std::vector<std::optional<ExpertCache::Swap>> under_way_;  // By block of shared memory.
  size_t allowance_;                                         // Of swaps that one step may start.
  std::vector<Lending> lendings_;
  std::vector<uint32_t> picks_;
};

}  // namespace hearth
