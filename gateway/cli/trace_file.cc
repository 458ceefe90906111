#include "gateway/cli/trace_file.h"

#include <unistd.h>

#include <condition_variable>

#include "common/base/log.h"
#include "gateway/cli/stop_signals.h"

namespace hearth {
namespace {

void finish_or_warn(TraceFile& trace) {
  try {
    trace.finish();
  } catch (const Error& error) {
    log::warn("{}", error.what());
  }
}

}  // namespace

TraceFile::TraceFile(const CommonArguments& common) {
  if (!common.trace) return;
  file_.emplace(*common.trace);
  capture_.emplace(*common.load.instruments.tracer);
  writer_ = std::jthread([this](const std::stop_token& stop) { keep_writing(stop); });
}

TraceFile::~TraceFile() { finish_or_warn(*this); }

void TraceFile::keep_writing(const std::stop_token& stop) {
  std::condition_variable_any stopping;
  std::unique_lock lock(mutex_);
  while (capture_ && !stop.stop_requested()) {
    try {
      file_->append(capture_->take());
    } catch (const Error& error) {
      log::warn("tracing has stopped: {}", error.what());
      failure_ = error;
      capture_.reset();
      file_.reset();
    }
    stopping.wait_for(lock, stop, std::chrono::milliseconds(100), [] { return false; });
  }
}

void TraceFile::finish() {
  const std::lock_guard lock(mutex_);
  if (failure_) throw *std::exchange(failure_, std::nullopt);
  if (!capture_) return;
  try {
    file_->append(capture_->finish());
    capture_.reset();
    file_->commit();
  } catch (const Error&) {
    capture_.reset();
    file_.reset();
    throw;
  }
}

void run_traced(const CommonArguments& common, FunctionRef<void()> command) {
  if (!common.trace) return command();
  StopSignals signals;
  const std::stop_token stop = signals.drain_on_signal();
  TraceFile trace(common);
  const std::stop_callback on_signal(stop, [&] {
    finish_or_warn(trace);
    _exit(1);
  });
  command();
  trace.finish();
}

}  // namespace hearth
