#pragma once

#include "gateway/plan/plan.h"

namespace hearth {

// Logs each option that was given, and that changes nothing under this plan.
void warn_of_idle_options(const Plan& plan);

}  // namespace hearth
