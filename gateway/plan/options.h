#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/kernels/kv_cache.h"
#include "common/model/profile.h"
#include "gateway/engine/limits.h"
#include "gateway/plan/cpu_assignment.h"
#include "gateway/trace/tracer.h"

namespace hearth {

class ColdInterceptor;
struct DeviceSplit;

enum class DeviceKind { kAuto, kCuda, kHost };
enum class Transport { kSharedMemory, kGrpc };

inline constexpr std::string_view kGrpcScheme = "grpc://";
inline constexpr std::string_view kTlsScheme = "grpcs://";

// Whether a value of --cpu-worker is an address to attach to, and not a command.
bool is_worker_address(std::string_view worker);

// The engine options of the command line.
struct WorkerOptions {
  ModelSource source;
  DeviceKind device = DeviceKind::kAuto;
  std::optional<size_t> vram_budget;
  std::optional<double> hot_fraction;
  KvType kv_type = KvType::kF16;
  std::shared_ptr<const Profile> profile;  // All of its selectors are loaded. May be null.
  Quality quality = Quality::kExact;       // Any other needs a profile.
  bool sparse_prompt = false;
  bool observe = false;  // Makes room for Step::observe.
  bool no_graph = false;
  Transport transport = Transport::kSharedMemory;
  std::vector<std::string> cpu_workers;  // Commands or addresses. If empty, stock workers.
  std::string gpu_worker;                // A command. If empty, the stock worker.
  double timeout_seconds = 60;           // 0 is none.
  size_t threads = 0;                    // For these two, 0 asks for the default.
  size_t context = 0;
  size_t sequences = 1;
  // Of a KV cache that they share, or 0 for what memory allows. If absent, each has a full context.
  std::optional<size_t> kv_tokens;

  size_t gpu_threads = 0;  // For these two as well, 0 asks for the default.
  size_t cpu_threads = 0;  // Of each CPU worker.
  CpuSet gpu_cores;
  std::vector<CpuSet> cpu_cores;   // One for each CPU worker, or one for them to divide, or none.
  std::vector<double> cpu_shares;  // Of the cold neurons. If empty, by measured speed.

  // These two are for recordings, and may be null.
  std::shared_ptr<const DeviceSplit> fixed_split;
  std::shared_ptr<ColdInterceptor> interceptor;

  std::shared_ptr<Tracer> tracer = std::make_shared<Tracer>();  // Never null.

  size_t thread_count() const;
  size_t gpu_thread_count() const { return gpu_assignment().threads; }

  // Whether the user has asked for CPU workers, and so wants them to have work.
  bool names_cpu_workers() const { return !cpu_workers.empty() || cpu_worker_count() > 1; }
  size_t cpu_worker_count() const;
  bool attaches_to(size_t cpu_worker) const;

  // Bad input if the lists for the CPU workers differ in length.
  void check_cpu_workers() const;

  CpuAssignment gpu_assignment() const;
  CpuAssignment cpu_assignment(size_t worker) const;

  // For work that stands in for the CPU workers': their cores, and all of their threads.
  CpuAssignment cpu_side() const;

  // Whether a profile tells how often each neuron fires.
  bool has_rates() const { return profile != nullptr && !profile->mode(quality).rates.empty(); }

  // Bad input if it is beyond a table of positions.
  size_t context_for(const Model& model) const;
};

}  // namespace hearth
