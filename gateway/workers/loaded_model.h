#pragma once

#include <memory>
#include <stop_token>
#include <string>

#include "gateway/engine/engine.h"
#include "gateway/plan/plan.h"
#include "gateway/workers/usage_map.h"
#include "gateway/workers/weight_guard.h"

namespace hearth {

class WorkerGroup;

// A plan, with an engine that runs it on real workers. Thread-safe.
class LoadedModel {
 public:
  // Returns when the workers are ready. The plan sets the limits and the sparsity in `engine`.
  LoadedModel(const LoadOptions& options, const Model& model, Engine::Options engine = {},
              const std::stop_token& stop = {});

  const Plan& plan() const { return plan_; }
  const UsageMap& usage() const { return usage_; }
  Engine& engine() { return engine_; }

 private:
  LoadedModel(std::string identities, std::unique_ptr<WorkerGroup> workers, Engine::Options engine);

  std::unique_ptr<WorkerGroup> watched(std::unique_ptr<WorkerGroup> workers);
  std::unique_ptr<WorkerGroup> restart(const std::stop_token& stop);

  Plan plan_;
  UsageMap usage_;
  WeightGuard guard_;
  Engine engine_;
};

}  // namespace hearth
