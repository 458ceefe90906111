#pragma once

#include "gateway/plan/plan.h"

// How long sequences may be, and how much room their state gets.
namespace hearth {

struct ContextRange {
  size_t least, most;
};

// What the context may be if none is given.
ContextRange default_contexts(const Model& model);

// Sets plan.limits and plan.state_format, from the plan's options and model. `budget` is that of
// the card, if there is one. `hardware` gains the CPU's speed, if that is measured.
void choose_limits(Plan& plan, Hardware& hardware, std::optional<size_t> budget);

// After the split, which says how much RAM is left.
size_t count_checkpoints(const Plan& plan);

}  // namespace hearth
