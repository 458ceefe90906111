#pragma once

#include "gateway/plan/plan.h"

// A step that streams the cold weights to the GPU uploads nearly all of them, however many tokens
// it has. So such steps should be long, and short prompts should not stream.

namespace hearth {

// For a split on CUDA. Sets stream_from and the sizes of steps, and returns whether the split
// must be made again for them. `hardware` gains the CPU's speed, if that is measured.
bool plan_long_steps(Plan& plan, Hardware& hardware, size_t budget);

// Whether longer steps gain, and leave CPU workers nothing to compute.
bool suits_long_steps(const Plan& plan, const Hardware& hardware);

}  // namespace hearth
