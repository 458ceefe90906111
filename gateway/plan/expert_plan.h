#pragma once

#include <string_view>
#include <vector>

#include "common/link/expert_table.h"
#include "gateway/plan/expert_usage.h"

namespace hearth {

struct Hardware;
struct Plan;
class ExpertPlanner;

// Where a model's experts start out, and how they move. They are numbered across the layers. A
// plain value.
struct ExpertPlan {
  ExpertUsage usage;
  bool keeps_usage = false;  // The run adds to it.
  size_t cached = 0;         // Experts that may have a slot.
  size_t first_cached_layer = 0;
  size_t slot_bytes = 0;
  size_t swaps = 0;            // The most that may be under way; 0 for a fixed cache.
  std::string_view why_fixed;  // Where it would have been adaptive. Static text.
  size_t borrowed_slots = 0;   // The first ones hold the buffers of a step beyond the GPU's own.

  // These are filled in by place_experts().
  std::vector<uint32_t> occupants;  // Of each slot.
  std::vector<ExpertPlace> places;  // [layers][experts]
  std::vector<std::vector<std::vector<uint32_t>>>
      held;  // [layers][CPU workers], by number in the layer.

  bool adaptive() const { return swaps > 0; }
};

// After the split: decides whether the cache adapts, and so whether CPU workers hold every expert.
void choose_expert_cache(Plan& plan, const ExpertPlanner& planner, const Hardware& hardware);

// After the CPU workers' shares.
void place_experts(Plan& plan);

// The share of picks that a cache of so many slots should serve, in the layers that it covers.
double expected_hit_share(const ExpertUsage& usage, size_t slots, size_t experts, bool adaptive);

}  // namespace hearth
