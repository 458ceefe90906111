#include "gateway/workers/worker.h"

#include <filesystem>

#include "common/base/log.h"
#include "gateway/workers/command_line.h"

namespace hearth {
namespace {

// A worker's broken connection reaches us a moment before its exit status does.
constexpr std::chrono::milliseconds kDeathNotice(200);

// For an attached worker, which has no exit status to give.
constexpr std::chrono::milliseconds kConnectionCheck(200);

constexpr std::chrono::seconds kTimeToExit(10);

std::string name_in_messages(const LaunchOptions& options, std::optional<size_t> cpu_index) {
  if (!cpu_index) return "GPU worker";
  if (options.cpu_worker_count() == 1) return "CPU worker";
  return fmt::format("CPU worker {}", *cpu_index + 1);
}

// What the user gave for this worker, if anything.
std::optional<std::string> chosen_worker(const LaunchOptions& options,
                                         std::optional<size_t> cpu_index) {
  if (!cpu_index && !options.gpu_worker.empty()) return options.gpu_worker;
  if (cpu_index && !options.cpu_workers.empty()) return options.cpu_workers[*cpu_index];
  return std::nullopt;
}

std::string stock_program(bool cpu) {
  const auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  return folder / (cpu ? "hearth-cpu-worker" : "hearth-gpu-worker");
}

}  // namespace

Worker::Worker(const LaunchOptions& options, std::optional<size_t> cpu_index, int shared_memory_fd,
               std::shared_ptr<ColdInterceptor> interceptor)
    : cpu_index_(cpu_index),
      name_(name_in_messages(options, cpu_index)),
      interceptor_(std::move(interceptor)) {
  const bool cpu = cpu_index.has_value();
  const std::optional<std::string> chosen = chosen_worker(options, cpu_index);
  const bool attached = cpu && options.attaches_to(*cpu_index);
  const bool may_share =
      !cpu || (!attached && !interceptor_ && options.transport == Transport::kSharedMemory);
  if (attached) {
    address_ = *chosen;
  } else {
    address_ = "unix:" + (folder_.emplace().path() / "socket").string();
    const WorkerProcess& process = process_.emplace(WorkerProcess::Launch{
        .name = name_,
        .command = chosen ? split_command(*chosen) : std::vector{stock_program(cpu)},
        .address = address_,
        .shared_memory_fd = may_share ? shared_memory_fd : -1,
        .cpus = (cpu ? options.cpu_assignment(*cpu_index) : options.gpu_assignment()).cpus});
    log::debug("the {} is process {}", name_, process.pid());
  }
  client_.emplace(cpu ? WorkerClient::Kind::kCpu : WorkerClient::Kind::kGpu, name_, address_);
  if (!chosen) client_->mark_as_stock();
  begin([this, may_share](WorkerClient& /*client*/, FunctionRef<void()> /*progress*/) {
    introduce(may_share);
  });
}

Worker::~Worker() {
  closing_ = true;
  client_->cancel();
}

void Worker::introduce(bool may_share) {
  // gRPC would back off for 100 ms after connecting too early.
  while (folder_ && !std::filesystem::exists(folder_->path() / "socket") && !closing_) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  description_ = client_->describe();
  folder_.reset();  // The connection lives on, and a crash from here on leaves no file behind.
  listening_ = true;
  shares_memory_ = may_share && description_.shared_memory;
  log::debug("the {} computes with {}", name_, description_.name);
}

void Worker::begin_load(const Plan& plan, const SharedMemory& memory, const LinkLayout& layout) {
  if (cpu_index_) {
    return begin_load(plan.cold_load(*cpu_index_), memory, layout.cold[*cpu_index_], layout.shape);
  }
  mailbox_ = &memory.at<Mailbox>(layout.mailbox);
  begin(
      [&](WorkerClient& client, FunctionRef<void()> progress) { client.load_gpu(plan, progress); });
}

void Worker::begin_load(ColdLoad load, const SharedMemory& memory, const ColdLayout& layout,
                        const LinkShape& shape) {
  mailbox_ = &memory.at<Mailbox>(layout.mailbox);
  begin([this, &memory, layout, channel = ColdChannel(memory, layout, shape),
         neurons = std::move(load)](WorkerClient& client, FunctionRef<void()> progress) {
    if (!interceptor_ || interceptor_->needs_workers()) {
      client.load_cpu(neurons, shares_memory_ ? &layout : nullptr, progress);
    }
    if (interceptor_) intercepted_ = interceptor_->wrap(*cpu_index_, client);
    if (!shares_memory_) relay_.emplace(memory, channel, intercepted_ ? *intercepted_ : client);
  });
}

void Worker::begin(Call call) {
  call_ = std::async(std::launch::async, [this, body = std::move(call)] {
    body(*client_, [this] { ++call_progress_; });
    ++call_progress_;
  });
}

bool Worker::wait_for_call(std::chrono::milliseconds timeout) {
  if (!call_.valid()) return true;
  if (call_.wait_for(timeout) != std::future_status::ready) return false;
  try {
    call_.get();
    return true;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kUnavailable) throw_if_dead(kDeathNotice);
    throw;
  }
}

void Worker::end_call() {
  client_->cancel();
  call_ = {};
}

uint32_t Worker::progress() const {
  return call_progress_ + (mailbox_ != nullptr ? mailbox_->progress.load() : 0);
}

void Worker::check() {
  const bool failed = mailbox_ != nullptr && mailbox_->failed.load() != 0;
  throw_if_dead(failed ? kDeathNotice : std::chrono::milliseconds(0));
  if (failed) fail(ErrorCode::kUnavailable, "the {} failed: {}", name_, mailbox_->failure());
  if (process_ || call_.valid() || since_connection_check_.elapsed() < kConnectionCheck) return;
  since_connection_check_.restart();
  if (!client_->connected())
    fail(ErrorCode::kUnavailable, "the {} at {} has gone", name_, address_);
}

bool Worker::is_gone() {
  return process_ ? process_->wait({}).has_value() : listening_ && !client_->connected();
}

void Worker::fail_stalled(double seconds) {
  if (!listening_) {
    fail(ErrorCode::kUnavailable, "the {} did not answer on {} within {} s (--worker-timeout){}",
         name_, process_ ? "HEARTH_WORKER_ADDRESS" : address_, seconds, output_note());
  }
  fail(ErrorCode::kUnavailable, "the {} stalled: it made no progress for {} s (--worker-timeout){}",
       name_, seconds, output_note());
}

void Worker::ask_to_exit() {
  if (process_) process_->close_lifeline();
}

void Worker::await_exit() {
  if (process_) process_->wait(kTimeToExit);
}

void Worker::throw_if_dead(std::chrono::milliseconds patience) {
  if (const auto ending = process_ ? process_->wait(patience) : std::nullopt) {
    fail(ErrorCode::kUnavailable, "the {} {}{}", name_, *ending, output_note());
  }
}

std::string Worker::output_note() {
  const std::string output = process_ ? process_->last_output() : "";
  return output.empty() ? "" : "; its last output: " + output;
}

}  // namespace hearth
