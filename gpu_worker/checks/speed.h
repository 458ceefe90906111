#pragma once

#include "common/link/findings.h"
#include "gpu_worker/cuda/cuda.h"

namespace hearth {

// Times each decode operation, as a graph replays it, against the card's own copy rate.
void measure_kernels(const cuda::CardInfo& card, size_t threads, Report report);

// Sends one token's values to a thread that stands for the CPU worker, and merges its answer, over
// each kind of fence. Checks the values and times the round trip.
void measure_fences(Report report);

}  // namespace hearth
