#pragma once

#include "gateway/plan/plan.h"
#include "planner/expert_split.h"

// In all of these, the plan has its limits, and `hardware` gains the CPU's speed if that is
// measured.
namespace hearth {

// The split that the options ask for, or else the fastest, in what the drafter leaves of the
// budget.
DeviceSplit split_for_card(const Plan& plan, const SplitPlanner& planner, Hardware& hardware,
                           size_t budget);
DeviceSplit split_for_card(const Plan& plan, const ExpertPlanner& planner, Hardware& hardware,
                           size_t budget);

struct SplitCost {
  size_t ram_bytes = 0;
  bool whole = true;             // All of the model is on one device.
  bool misses_the_card = false;  // There is one, and no layer fits.
  bool has_all_layers = false;   // The card has, if not all of their neurons.
  Prediction step;               // All zeros if it is whole.
  double hot_fraction = 1;       // Of a dense model.
};

// Of that split, or with no card, of running on the CPU.
SplitCost split_cost(const Plan& plan, Hardware& hardware, std::optional<size_t> budget);

}  // namespace hearth
