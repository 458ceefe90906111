#pragma once

#include <optional>

#include "gateway/cli/commands.h"
#include "gateway/plan/plan.h"

namespace hearth {

// What `hearth bench` prints. Borrows the plan.
struct BenchReport {
  const Plan& plan;
  BenchWork work;
  BenchResult result;
  double ram_bandwidth = 0;
  std::optional<ReplayedSide> only;
  double difference = 0;  // Of a replayed CPU worker's answers from the recorded ones.

  std::string json() const;
  std::string text() const;
};

}  // namespace hearth
