#pragma once

#include "common/base/json.h"
#include "gateway/plan/plan.h"

namespace hearth {

// The keys that say what ran where.
inline Json describe_plan(const Plan& plan) {
  return {{"hot_neurons", plan.hot_neurons()}, {"cold_neurons", plan.cold_neurons()},
          {"device", plan.device()},           {"quality", info(plan.options.model.quality).name},
          {"gpu_layers", plan.gpu_layers()},   {"vram_bytes", plan.split.vram_bytes}};
}

}  // namespace hearth
