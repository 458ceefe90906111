#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <thread>
#include <vector>

#include "gateway/engine/engine_stats.h"

namespace hearth {

// Runs requests, several to a step, on a thread of its own. Thread-safe.
//
// When the workers fail, the running requests fail with them. The engine then starts new workers,
// and the waiting requests go on; or it gives up, and fails every request from then on.
class Engine {
 public:
  struct Options {
    EngineLimits limits;
    size_t restart_attempts = 0;  // After each failure, before it gives up.
    bool no_skip = false;
    Scheduler::Policy policy;
    std::vector<LayerChoice> choices;  // One per layer, or none for `exact`.
    std::shared_ptr<Drafter> drafter;  // For this engine alone. May be null.
  };

  // Starts workers. It should throw soon after the token asks it to stop.
  using Starter = std::function<std::unique_ptr<StepRunner>(const std::stop_token&)>;

  Engine(const Options& options, std::unique_ptr<StepRunner> runner, Starter restart);
  ~Engine();

  // Throws if a request is wrong, the queue is full or the engine has given up. Requests that are
  // submitted together reach the same step, or are all cancelled.
  std::shared_ptr<Generation> submit(Request request);
  std::vector<std::shared_ptr<Generation>> submit_all(std::vector<Request> requests);

  const EngineLimits& limits() const { return options_.limits; }
  bool ready() const { return ready_; }  // The workers are up.
  std::optional<Error> failure() const;  // Why it gave up.

  // Includes every step whose tokens a caller has seen.
  EngineStats stats() const;

 private:
  void serve(const std::stop_token& stop);
  bool plan_step(const std::stop_token& stop);
  void run_step();
  StepResult run_counted(const Step& step);
  void recover(const Error& cause, const std::stop_token& stop);
  void give_up(const Error& error);

  const Options options_;
  const Starter restart_;
  std::unique_ptr<StepRunner> runner_;  // These belong to the engine's thread.
  Step step_;
  size_t fruitless_starts_ = 0;  // Since the workers last finished a step, or lasted for a while.
  Stopwatch uptime_;

  std::atomic<bool> ready_ = true;

  mutable std::mutex mutex_;  // Guards the rest. It is not held while the workers or decoders run.
  std::condition_variable_any work_arrived_;
  Scheduler scheduler_;
  EngineStats stats_;
  std::optional<Error> failure_;

  std::jthread thread_;
};

}  // namespace hearth
