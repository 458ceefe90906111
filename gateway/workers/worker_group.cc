#include "gateway/workers/worker_group.h"

#include <algorithm>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "gateway/workers/worker.h"

namespace hearth {
namespace {

constexpr std::chrono::milliseconds kWatchInterval(50);
constexpr std::chrono::seconds kTimeToExit(10);

}  // namespace

WorkerGroup::Loaded::Loaded(Plan chosen, Descriptor unsized)
    : plan(std::move(chosen)),
      layout(plan.link),
      memory(SharedMemory::create(std::move(unsized), layout.bytes)),
      fences(memory.array<Fence>(layout.fences, layout.fence_count())),
      writer(memory, layout, plan) {}

WorkerGroup::WorkerGroup(const WorkerOptions& options, std::stop_token stop)
    : options_(options), stop_(std::move(stop)), unsized_memory_(SharedMemory::open_unsized()) {
  workers_.push_back(std::make_unique<Worker>(options, std::nullopt, unsized_memory_.get()));
  for (size_t i = 0; i < std::max<size_t>(options.cpu_workers.size(), 1); ++i) {
    workers_.push_back(std::make_unique<Worker>(options, i, unsized_memory_.get()));
  }
  await_calls();
}

WorkerGroup::~WorkerGroup() {
  // A CUDA stream that waits on a fence would hang for ever, and its process with it.
  if (!idle_and_well_ && loaded_) std::ranges::for_each(loaded_->fences, &Fence::signal);
  for (const auto& worker : workers_) worker->ask_to_exit();
  if (!idle_and_well_) return;
  for (const auto& worker : workers_) worker->await_exit(kTimeToExit);
}

Hardware WorkerGroup::survey(const Model* model) {
  Hardware hardware;
  for (const auto& worker : std::span(workers_).subspan(1))
    hardware.lend.push_back(worker->can_lend());
  if (options_.device == DeviceKind::kHost) return hardware;

  // Beyond a card's L2 cache, where the model and the budget are.
  const size_t probe_bytes = model == nullptr ? 0
                                              : std::min({size_t{256} << 20, model->loaded_bytes(),
                                                          options_.vram_budget.value_or(SIZE_MAX)});
  // Shared, since the call may outlive a wait that throws.
  const auto answer = std::make_shared<WorkerClient::CardAnswer>();
  workers_[0]->begin([answer, probe_bytes](WorkerClient& client, FunctionRef<void()> /*progress*/) {
    *answer = client.open_card(probe_bytes);
  });
  await_calls();
  if (answer->problem.empty()) {
    hardware.card = answer->card;
  } else if (options_.device == DeviceKind::kCuda) {
    fail(ErrorCode::kUnavailable, "cannot use --device cuda: {}", answer->problem);
  } else if (answer->driver_present) {
    log::warn("{}; computing on the CPU", answer->problem);
  }
  return hardware;
}

void WorkerGroup::diagnose(Report report) {
  workers_[0]->begin([&, report](WorkerClient& client, FunctionRef<void()> progress) {
    client.diagnose(options_, [&](const Finding& finding) {
      progress();
      report(finding);
    });
  });
  try {
    await_calls();
  } catch (const Error&) {
    workers_.clear();  // Ends the call, which borrows `report`.
    throw;
  }
}

void WorkerGroup::load(Plan plan) {
  const Loaded& loaded = loaded_.emplace(std::move(plan), std::move(unsized_memory_));
  for (const auto& worker : workers_) worker->begin_load(loaded.plan, loaded.memory, loaded.layout);
  await_calls();
}

void WorkerGroup::await_calls() {
  idle_and_well_ = false;
  size_t busy = 0;
  const auto all_done = [&] {
    if (stop_.stop_requested()) fail(ErrorCode::kCancelled, "stopped while loading");
    // A look at each, so that one worker's error does not wait for another's load.
    for (const auto& worker : workers_) worker->wait_for_call({});
    while (busy < workers_.size() && workers_[busy]->wait_for_call(kWatchInterval)) ++busy;
    return busy == workers_.size();
  };
  supervise(all_done, [&]() -> Worker& { return *workers_[busy]; });
  idle_and_well_ = true;
}

StepResult WorkerGroup::run(const Step& step) {
  idle_and_well_ = false;
  for (Fence& fence : loaded_->fences) fence.word.store(0);
  StepWriter& writer = loaded_->writer;
  writer.write(step);
  for (const auto& worker : workers_) {
    Mailbox& mailbox = worker->mailbox();
    if (mailbox.command_count > 0) mailbox.doorbell.store_and_wake(mailbox.done.load() + 1);
  }
  for (const auto& worker : workers_) {
    const Mailbox& mailbox = worker->mailbox();
    supervise([&] { return mailbox.done.sleep_while(mailbox.doorbell.load() - 1, kWatchInterval); },
              [&]() -> Worker& {
                const std::optional<size_t> late = writer.late_cpu_worker();
                return late ? *workers_[*late + 1] : *worker;
              });
  }
  // The logits count only if nobody gave up and released its fences.
  if (std::ranges::any_of(workers_, [](auto& worker) { return worker->mailbox().failed.load(); })) {
    check();
  }
  idle_and_well_ = true;
  return writer.read_result();
}

void WorkerGroup::check() {
  const bool was_well = std::exchange(idle_and_well_, false);
  for (const auto& worker : workers_) worker->check();
  idle_and_well_ = was_well;
}

void WorkerGroup::supervise(FunctionRef<bool()> done, FunctionRef<Worker&()> culprit) {
  const double timeout = options_.timeout_seconds;
  uint32_t last_progress = 0;
  double quiet_seconds = 0;
  for (Stopwatch watch; !done(); watch.restart()) {
    check();
    uint32_t progress = 0;
    for (const auto& worker : workers_) progress += worker->progress();
    // A long gap means that we were suspended ourselves, and the workers likely with us.
    const double gap = std::min(watch.seconds(), 0.2);
    quiet_seconds = std::exchange(last_progress, progress) == progress ? quiet_seconds + gap : 0;
    if (timeout > 0 && quiet_seconds >= timeout) culprit().fail_stalled(timeout);
  }
}

std::unique_ptr<WorkerGroup> start_workers(WorkerOptions options, const Model& model,
                                           const std::stop_token& stop) {
  for (;; options.device = DeviceKind::kHost, options.vram_budget.reset()) {
    auto workers = std::make_unique<WorkerGroup>(options, stop);
    Plan plan = make_plan(options, model, workers->survey(&model));
    const bool may_retreat = plan.uses_cuda() && options.device == DeviceKind::kAuto;
    try {
      workers->load(std::move(plan));
      return workers;
    } catch (const Error& error) {
      if (!may_retreat || error.code() != ErrorCode::kExhausted) throw;
      log::warn("{}; computing on the CPU", error.what());
    }
  }
}

std::unique_ptr<WorkerGroup> restart_workers(const Plan& plan, const std::stop_token& stop) {
  WorkerOptions options = plan.options;
  options.device = plan.uses_cuda() ? DeviceKind::kCuda : DeviceKind::kHost;
  auto workers = std::make_unique<WorkerGroup>(options, stop);
  workers->survey();
  workers->load(plan);
  return workers;
}

}  // namespace hearth
