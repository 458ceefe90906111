#pragma once

#include <mutex>
#include <optional>
#include <thread>

#include "common/base/function_ref.h"
#include "gateway/cli/commands.h"

namespace hearth {

// Writes --trace as the steps go by, and does nothing without it. Thread-safe.
class TraceFile {
 public:
  explicit TraceFile(const CommonArguments& common);
  ~TraceFile();  // Keeps what there is, since a run that failed is one to look at.

  // Gives the file its name. Throws if any of it could not be written.
  void finish();

 private:
  void keep_writing(const std::stop_token& stop);

  std::mutex mutex_;  // Guards the capture, the file and the failure.
  std::optional<Tracer::Capture> capture_;
  std::optional<AtomicFile> file_;
  std::optional<Error> failure_;
  std::jthread writer_;
};

// Runs a command that has no use for SIGINT and SIGTERM. They end it once the trace is whole.
void run_traced(const CommonArguments& common, FunctionRef<void()> command);

}  // namespace hearth
