#include "gateway/workers/lone_worker.h"

#include <algorithm>
#include <thread>

#include "gateway/workers/stall_watch.h"

namespace hearth {

LoneWorker::LoneWorker(const LaunchOptions& options, size_t index)
    : timeout_seconds_(options.timeout_seconds),
      unsized_memory_(SharedMemory::open_unsized()),
      worker_(std::make_unique<Worker>(options, index, unsized_memory_.get())) {
  try {
    await_call();
  } catch (const Error& error) {
    throw Error(ErrorCode::kUnavailable, error.what());  // Whatever status the worker chose.
  }
}

LoneWorker::~LoneWorker() {
  worker_->ask_to_exit();
  if (idle_and_well_) worker_->await_exit();
}

void LoneWorker::load(ColdLoad load, size_t piece_bytes, size_t commands) {
  size_t longest = 0;
  size_t experts = 0;
  for (const ColdLoad::Layer& layer : load.layers) {
    longest = std::max({longest, layer.neurons.size(), layer.experts.size()});
    experts = std::max(experts, layer.experts.size());
  }
  const LinkLayout& layout = layout_.emplace(LinkShape{.layers = commands,
                                                       .width = load.layers.at(0).ffn.width(),
                                                       .max_tokens = load.max_tokens,
                                                       .list_capacities = {longest},
                                                       .pieces = 1,
                                                       .piece_bytes = piece_bytes,
                                                       .picks = experts});
  memory_.emplace(SharedMemory::create(std::move(unsized_memory_), layout.bytes));
  worker_->begin_load(std::move(load), *memory_, layout.cold[0], layout.shape);
  await_call();
}

FfnStats LoneWorker::run(size_t layer, const FfnJob& job) {
  if (shares_memory()) return run_shared(layer, job);
  FfnStats stats;
  worker_->begin([&](WorkerClient& client, FunctionRef<void()> progress) {
    stats = client.run(layer, job, progress);
  });
  try {
    await_call();
  } catch (const Error&) {
    worker_->end_call();  // It borrows the job.
    throw;
  }
  return stats;
}

FfnStats LoneWorker::run_shared(size_t layer, const FfnJob& job) {
  const CpuCommand command = cold_command(0, layer, job);
  write_job(job);
  memory_->at<Fence>(command.wait).word.store(1);
  ring({&command, 1});
  await_signal(command);  // A GPU worker waits for no more than this.
  std::ranges::copy(channel().output.first(job.output.size()), job.output.begin());
  await_step();
  return channel().results[0].stats();
}

bool LoneWorker::exit() {
  idle_and_well_ = false;
  worker_->ask_to_exit();
  for (StallWatch watch(timeout_seconds_); !worker_->is_gone();) {
    if (watch.stalled_at(0)) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

LoneWorker::Fault LoneWorker::fault() const {
  if (stalled_) return Fault::kStalled;
  return worker_->is_gone() ? Fault::kDied : Fault::kReported;
}

CpuCommand LoneWorker::cold_command(size_t place, size_t layer, const FfnJob& job) {
  const bool has_experts = job.tokens() > 0 && job.selections[0].kind == Selection::Kind::kExperts;
  return with_clear_fences(
      {.operation = CpuOperation::kCold,
       .layer = static_cast<uint32_t>(layer),
       .tokens = static_cast<uint32_t>(job.tokens()),
       .flags = static_cast<uint16_t>((job.no_skip ? CpuCommand::kNoSkip : 0) |
                                      (has_experts ? CpuCommand::kExperts : 0)),
       .wait = layout_->input_ready(place, 0),
       .signal = layout_->output_ready(place, 0),
       .threshold = job.threshold});
}

CpuCommand LoneWorker::lend_command(size_t layer, size_t first_group, size_t groups,
                                    size_t neurons) {
  return with_clear_fences({.operation = CpuOperation::kLend,
                            .layer = static_cast<uint32_t>(layer),
                            .signal = layout_->piece_ready(0),
                            .piece = layout_->cold[0].ring,
                            .first_group = static_cast<uint32_t>(first_group),
                            .groups = static_cast<uint32_t>(groups),
                            .neurons = static_cast<uint32_t>(neurons)});
}

CpuCommand LoneWorker::lend_expert_command(size_t layer, size_t position) {
  CpuCommand command = lend_command(layer, 0, 0, 0);
  command.flags = CpuCommand::kExperts;
  command.expert = position;
  return command;
}

CpuCommand LoneWorker::with_clear_fences(const CpuCommand& command) {
  if (command.wait != 0) memory_->at<Fence>(command.wait).word.store(0);
  memory_->at<Fence>(command.signal).word.store(0);
  return command;
}

void LoneWorker::write_job(const FfnJob& job) {
  const ColdChannel areas = channel();
  const auto too_long = [&](const Selection& selection) {
    return selection.neurons.size() > areas.list_capacity;
  };
  if (job.tokens() > areas.selections.size() || job.input.size() > areas.input.size() ||
      job.output.size() > areas.output.size() || std::ranges::any_of(job.selections, too_long)) {
    fail(ErrorCode::kInternal, "a command does not fit in shared memory");
  }
  std::ranges::copy(job.input, areas.input.begin());
  std::ranges::copy(job.output, areas.output.begin());
  for (size_t token = 0; token < job.tokens(); ++token) {
    const Selection& selection = job.selections[token];
    areas.selections[token] = {selection.kind, static_cast<uint32_t>(selection.neurons.size())};
    std::ranges::copy(selection.neurons, areas.lists.subspan(token * areas.list_capacity).begin());
    if (selection.weights.empty() || areas.weights.empty()) continue;
    std::ranges::copy(selection.weights,
                      areas.weights.subspan(token * areas.list_capacity).begin());
  }
}

void LoneWorker::ring(std::span<const CpuCommand> commands) {
  const ColdChannel areas = channel();
  if (commands.size() > layout_->shape.layers) fail(ErrorCode::kInternal, "a step is too long");
  idle_and_well_ = false;
  std::ranges::copy(commands, areas.commands.begin());
  std::ranges::fill(areas.results, WorkResult{});
  areas.mailbox.command_count = commands.size();
  areas.mailbox.doorbell.store_and_wake(areas.mailbox.doorbell.load() + 1);
}

void LoneWorker::await_signal(const CpuCommand& command) {
  const Fence& fence = memory_->at<Fence>(command.signal);
  await([&] {
    return fence.word.sleep_while(0, StallWatch::kInterval) &&
           worker_->mailbox().failed.load() == 0;
  });
  idle_and_well_ = false;  // The step goes on.
}

void LoneWorker::await_step() {
  const Mailbox& mailbox = worker_->mailbox();
  const uint32_t step = mailbox.doorbell.load();
  await([&] {
    const uint32_t seen = mailbox.done.load();
    if (seen != step) mailbox.done.sleep_while(seen, StallWatch::kInterval);
    return mailbox.done.load() == step && mailbox.failed.load() == 0;
  });
}

void LoneWorker::await_call() {
  await([&] { return worker_->wait_for_call(StallWatch::kInterval); });
}

void LoneWorker::await(FunctionRef<bool()> done) {
  idle_and_well_ = false;
  StallWatch limit(call_limit_seconds_);
  for (StallWatch watch(timeout_seconds_); !done();) {
    worker_->check();
    stalled_ = watch.stalled_at(worker_->progress());
    if (stalled_) worker_->fail_stalled(timeout_seconds_);
    stalled_ = limit.stalled_at(0);
    if (stalled_) {
      fail(ErrorCode::kUnavailable, "the CPU worker showed progress for {:g} s, but never finished",
           call_limit_seconds_);
    }
  }
  idle_and_well_ = true;
}

}  // namespace hearth
