#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/model/profile.h"

namespace hearth {

enum class DeviceKind { kAuto, kCuda, kHost };
enum class Transport { kSharedMemory, kGrpc };

// The engine options of the command line.
struct WorkerOptions {
  ModelSource source;
  DeviceKind device = DeviceKind::kAuto;
  std::optional<size_t> vram_budget;
  std::optional<double> hot_fraction;
  std::shared_ptr<const Profile> profile;  // All of its selectors are loaded. May be null.
  Quality quality = Quality::kExact;       // Any other needs a profile.
  bool sparse_prompt = false;
  bool observe = false;  // Makes room for Step::observe.
  bool no_graph = false;
  Transport transport = Transport::kSharedMemory;
  std::vector<std::string> cpu_workers;  // Commands or addresses. If empty, one stock worker.
  std::string gpu_worker;                // A command. If empty, the stock worker.
  double timeout_seconds = 60;           // 0 is none.
  size_t threads = 0;                    // For these three, 0 asks for the default.
  size_t context = 0;
  size_t sequences = 1;

  size_t thread_count() const;

  // Bad input if it is beyond a table of positions.
  size_t context_for(const Model& model) const;
};

// The most sequences that one step can hold.
inline constexpr size_t kMaxSequences = 32;

}  // namespace hearth
