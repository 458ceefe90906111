#pragma once

#include "common/link/findings.h"
#include "gateway/plan/options.h"

namespace hearth {

// Describes the machine, has the GPU worker check and time its kernels and, where there is a card,
// runs a small random model through all three processes on it and on `host`.
void run_doctor(LoadOptions options, Report report);

}  // namespace hearth
