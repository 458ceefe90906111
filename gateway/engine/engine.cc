#include "gateway/engine/engine.h"

#include <algorithm>

#include "common/base/clock.h"
#include "common/base/log.h"

namespace hearth {

Engine::Engine(const Options& options, std::unique_ptr<StepRunner> runner, Starter restart)
    : options_(options),
      restart_(std::move(restart)),
      runner_(std::move(runner)),
      step_{.no_skip = options.no_skip, .choices = options_.choices},
      scheduler_(options.limits, options.policy),
      thread_([this](const std::stop_token& stop) { serve(stop); }) {}

Engine::~Engine() {
  thread_.request_stop();
  thread_.join();
  give_up(Error(ErrorCode::kUnavailable, "the server is stopping"));
}

std::shared_ptr<Generation> Engine::submit(Request request) {
  std::vector<Request> requests;
  requests.push_back(std::move(request));
  return submit_all(std::move(requests))[0];
}

std::vector<std::shared_ptr<Generation>> Engine::submit_all(std::vector<Request> requests) {
  std::list<Sequence> arrivals;
  std::vector<std::shared_ptr<Generation>> generations;
  generations.reserve(requests.size());
  for (Request& request : requests) {
    generations.push_back(arrivals.emplace_back(std::move(request), options_.limits).generation);
  }
  const std::lock_guard lock(mutex_);
  if (failure_) throw Error(*failure_);
  try {
    scheduler_.add(arrivals);
  } catch (const Error&) {
    for (const auto& generation : generations) generation->cancel();
    throw;
  }
  work_arrived_.notify_one();
  return generations;
}

std::optional<Error> Engine::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

EngineStats Engine::stats() const {
  const std::lock_guard lock(mutex_);
  EngineStats stats = stats_;
  static_cast<Scheduler::State&>(stats) = scheduler_.state();
  stats.latencies = scheduler_.latencies();
  return stats;
}

void Engine::serve(const std::stop_token& stop) {
  while (runner_ != nullptr && !stop.stop_requested()) {
    try {
      if (plan_step(stop)) run_step();
    } catch (const std::exception& exception) {
      recover(Error(ErrorCode::kUnavailable, to_error(exception).what()), stop);
    }
  }
}

bool Engine::plan_step(const std::stop_token& stop) {
  constexpr auto kIdleCheck = std::chrono::milliseconds(200);
  {
    std::unique_lock lock(mutex_);
    work_arrived_.wait_for(lock, stop, kIdleCheck, [this] {
      return scheduler_.state().running + scheduler_.state().waiting > 0;
    });
  }
  runner_->check();  // Before admission, so that a death while idle fails no request.
  const std::lock_guard lock(mutex_);
  scheduler_.plan(step_);
  return !step_.slices.empty();
}

// A drafter's step counts towards the phase of the step that it serves.
StepResult Engine::run_counted(const Step& step) {
  const StepResult result = runner_->run(step);
  const std::lock_guard lock(mutex_);
  EngineStats::Phase& phase = step_.kind == StepKind::kPrompt ? stats_.prefill : stats_.decode;
  step.kind == StepKind::kDraft ? phase.add_drafting(result) : phase.add(result);
  return result;
}

void Engine::run_step() {
  const Stopwatch watch;
  const bool is_prompt = step_.kind == StepKind::kPrompt;
  const auto run = [this](const Step& step) { return run_counted(step); };
  Drafter* drafter = options_.drafter.get();
  if (drafter != nullptr && !is_prompt) {
    drafter->propose(step_, scheduler_.drafts(), scheduler_.spare_rows(), run);
    scheduler_.add_drafts(step_);
  }
  const Stopwatch workers_watch;
  const StepResult result = run(step_);
  const auto seconds = result.is_typical ? std::optional(workers_watch.seconds()) : std::nullopt;
  const ExpertCounts experts = runner_->conclude(step_, scheduler_.decode(result.logits));
  if (drafter != nullptr) drafter->follow(step_, scheduler_.drafts(), result.hidden, seconds, run);

  const std::lock_guard lock(mutex_);
  const Scheduler::Progress progress = scheduler_.complete();
  EngineStats::Phase& phase = is_prompt ? stats_.prefill : stats_.decode;
  phase.tokens +=
      is_prompt ? progress.prompt_tokens : step_.slices.size() + progress.accepted_tokens;
  phase.seconds += watch.seconds();
  phase.experts += experts;
  phase.drafted_tokens += progress.drafted_tokens;
  phase.accepted_tokens += progress.accepted_tokens;
  ++stats_.steps;
  fruitless_starts_ = 0;
  stats_.generated_tokens += progress.generated_tokens;
  stats_.hot_neurons_run += result.gpu.neurons_run;
  stats_.cold_neurons_run += result.cpu.neurons_run;
}

void Engine::recover(const Error& cause, const std::stop_token& stop) {
  {
    const std::lock_guard lock(mutex_);
    ready_ = false;
    scheduler_.abort_running(cause);
  }
  runner_.reset();
  constexpr double kSteadySeconds = 10;
  if (uptime_.seconds() > kSteadySeconds) fruitless_starts_ = 0;
  Error last = cause;
  for (size_t attempt = 0; attempt < options_.restart_attempts; ++attempt) {
    log::warn("{}; starting new workers", last.what());
    std::unique_lock lock(mutex_);
    const std::chrono::milliseconds pause(100 << std::min<size_t>(fruitless_starts_++, 6));
    work_arrived_.wait_for(lock, stop, pause, [] { return false; });
    if (stop.stop_requested()) return;
    lock.unlock();
    try {
      runner_ = restart_(stop);
      uptime_.restart();
      lock.lock();
      ready_ = true;
      ++stats_.restarts;
      return;
    } catch (const std::exception& exception) {
      last = Error(ErrorCode::kUnavailable, to_error(exception).what());
    }
  }
  give_up(last);
}

void Engine::give_up(const Error& error) {
  const std::lock_guard lock(mutex_);
  ready_ = false;
  failure_ = error;
  scheduler_.abort_running(error);
  scheduler_.abort_waiting(error);
}

}  // namespace hearth
