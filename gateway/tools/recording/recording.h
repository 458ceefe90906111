#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "common/base/buffer.h"
#include "common/base/file.h"
#include "gateway/plan/plan.h"
#include "gateway/tools/bench.h"

// A file with all that crossed the link in one run of `hearth bench`.
namespace hearth {

// What it takes to do the run again. A plain value.
struct RecordedRun {
  std::string model;  // From identify_model().
  BenchWork work;
  bool no_skip = false;
  bool sparse_prompt = false;
  Quality quality = Quality::kExact;
  KvType kv_type = KvType::kF16;
  size_t context = 0;
  DeviceSplit split;
  std::vector<double> cpu_shares;
  std::string placement;  // From identify_placement().
  size_t steps = 0;       // After the warm-up.
};

std::string identify_model(const Model& model, const LoadOptions& options);
std::string identify_placement(const Placement& placement);

// Writes one. Thread-safe.
class RecordingWriter {
 public:
  explicit RecordingWriter(const std::filesystem::path& path);

  // The job's output must be filled in.
  void add(size_t worker, size_t layer, const FfnJob& job);

  // Without this, no file is left.
  void finish(const RecordedRun& run);

 private:
  std::mutex mutex_;
  AtomicFile file_;
};

// One in memory. Immutable.
class Recording {
 public:
  struct Exchange {
    size_t layer = 0;
    bool no_skip = false;
    float threshold = 0;
    std::vector<Selection> selections;
    std::span<const float> input, output;
  };

  // Bad input if it is not a whole recording.
  explicit Recording(const std::filesystem::path& path);

  const RecordedRun& run() const { return run_; }

  // In order.
  std::span<const Exchange> exchanges(size_t worker) const { return exchanges_.at(worker); }

 private:
  void read_exchanges(std::span<const std::byte> bytes);

  Buffer content_;
  RecordedRun run_;
  std::vector<std::vector<Exchange>> exchanges_;
};

}  // namespace hearth
