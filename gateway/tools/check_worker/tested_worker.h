#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "gateway/tools/check_worker/trial.h"
#include "gateway/workers/lone_worker.h"

namespace hearth::check {

// The worker under test, on one link. Whenever it is spent or must hold other layers, it is started
// or attached to again. Borrows the layers that it is given for good. Not thread-safe.
class TestedWorker {
 public:
  explicit TestedWorker(LaunchOptions options) : options_(std::move(options)) {}
  TestedWorker(const TestedWorker&) = delete;
  TestedWorker& operator=(const TestedWorker&) = delete;
  ~TestedWorker() { dismiss(); }

  const LaunchOptions& options() const { return options_; }
  bool attached() const { return is_worker_address(options_.cpu_workers.at(0)); }

  // A worker that is returned lasts until the next. Only that of hold() has been loaded.
  const LoneWorker& greet();
  LoneWorker& fresh();
  LoneWorker& hold(const Layers& layers);

  // Those of the group that it does not refuse as unknown to it. Any other trouble is thrown.
  const Layers& accepted(const Layers& group);

  // What it said of a layer that accepted() left out.
  const std::string& refusal(const TestLayer& layer) const { return refusals_.at(&layer); }

  ColdLoad load_of(const Layers& layers) const;

  // The layer must be one that it holds.
  size_t place_of(const TestLayer& layer) const;
  FfnStats run(Trial& trial);

  // Ends the present worker, or leaves an attached one.
  void dismiss();

  // For a worker that would never use its time to exit.
  void kill_from_now_on() { kills_ = true; }

  // Why no more checks should be run; otherwise empty.
  std::string reason_to_stop() const;

 private:
  struct Survey {
    Layers accepted;
    std::optional<Error> error;
  };

  bool takes(const Layers& layers);
  bool has_stalled() const;

  LaunchOptions options_;
  std::unique_ptr<LoneWorker> worker_;
  std::optional<Layers> held_;
  bool used_ = false;
  std::map<const Layers*, Survey> surveys_;
  std::map<const TestLayer*, std::string> refusals_;
  size_t stalls_ = 0;
  bool lost_ = false;
  bool kills_ = false;
};

// Runs `body`, and puts `context` before the message of its error.
void in_context(std::string_view context, FunctionRef<void()> body);

}  // namespace hearth::check
