#include "gateway/plan/options.h"

#include <algorithm>
#include <array>

#include "common/base/error.h"
#include "common/base/resources.h"
#include "common/link/expert_table.h"
#include "gateway/plan/context.h"

namespace hearth {

bool is_worker_address(std::string_view worker) {
  return worker.starts_with(kGrpcScheme) || worker.starts_with(kTlsScheme) ||
         worker.starts_with("unix:");
}

std::vector<std::string_view> DraftOptions::names() const {
  constexpr std::array kNames = {"", "mtp", "model", "hot"};
  std::vector<std::string_view> all;
  if (kind != DraftKind::kNone) all.emplace_back(kNames.at(static_cast<size_t>(kind)));
  if (ngrams) all.emplace_back("ngram");
  return all;
}

size_t LaunchOptions::thread_count() const {
  return threads > 0 ? threads : default_thread_count(allowed_cpus());
}

size_t LaunchOptions::cpu_worker_count() const {
  if (!cpu_workers.empty()) return cpu_workers.size();
  return std::max(cpu_cores.size(), stock_workers);
}

bool LaunchOptions::attaches_to(size_t cpu_worker) const {
  return !cpu_workers.empty() && is_worker_address(cpu_workers[cpu_worker]);
}

void LoadOptions::check_cpu_workers() const {
  const std::vector<double>& cpu_shares = plan.cpu_shares;
  const std::vector<CpuSet>& cpu_cores = launch.cpu_cores;
  const size_t count = launch.cpu_worker_count();
  if (count > kMaxCpuWorkers)
    bad_input("{} CPU workers are too many; the limit is {}", count, kMaxCpuWorkers);
  if (!cpu_shares.empty() && cpu_shares.size() != count) {
    bad_input("--cpu-shares has {} numbers, for {} CPU workers", cpu_shares.size(), count);
  }
  const size_t started = count - std::ranges::count_if(launch.cpu_workers, is_worker_address);
  if (cpu_cores.size() > started || (cpu_cores.size() > 1 && cpu_cores.size() < started)) {
    bad_input("--cpu-cores names {} sets of cores, for {} CPU workers that Hearth starts",
              cpu_cores.size(), started);
  }
}

CpuAssignment LaunchOptions::gpu_assignment() const {
  if (gpu_threads > 0) return {gpu_cores, gpu_threads};
  if (gpu_cores.empty()) return {{}, thread_count()};
  return {gpu_cores, std::min(thread_count(), default_thread_count(gpu_cores))};
}

CpuAssignment LaunchOptions::cpu_assignment(size_t worker) const {
  if (attaches_to(worker)) return {{}, cpu_threads > 0 ? cpu_threads : thread_count()};
  size_t started = 0;
  size_t place = 0;
  for (size_t i = 0; i < cpu_worker_count(); ++i) {
    if (i == worker) place = started;
    started += attaches_to(i) ? 0 : 1;
  }
  std::vector<CpuSet> sets = cpu_cores;
  if (sets.size() < started) {
    const CpuSet whole = sets.empty() ? CpuSet() : sets[0];
    sets = started > 1 ? divide_cores(whole.empty() ? allowed_cpus() : whole, started)
                       : std::vector<CpuSet>();
    sets.resize(started, whole);
  }
  if (cpu_threads > 0) return {sets[place], cpu_threads};

  // The threads are divided as the cores are.
  const auto cores = [&](const CpuSet& set) {
    return set.empty() ? thread_count() : default_thread_count(set);
  };
  size_t all_cores = 0;
  for (const CpuSet& set : sets) all_cores += cores(set);
  const size_t total =
      cpu_cores.size() == 1 ? std::min(thread_count(), cores(cpu_cores[0])) : thread_count();
  const size_t own = cores(sets[place]);
  const size_t share = total * own / all_cores;
  return {sets[place], std::max<size_t>(1, cpu_cores.empty() ? share : std::min(share, own))};
}

CpuAssignment LaunchOptions::cpu_side() const {
  CpuAssignment side{.threads = 0};
  for (const CpuSet& set : cpu_cores) side.cpus.insert(side.cpus.end(), set.begin(), set.end());
  for (size_t i = 0; i < cpu_worker_count(); ++i) {
    if (!attaches_to(i)) side.threads += cpu_assignment(i).threads;
  }
  if (side.threads == 0) side.threads = thread_count();
  return side;
}

size_t PlanOptions::context_for(const Model& model) const {
  if (model.positions.present() && context > model.context_limit) {
    bad_input("a context of {} is too long: this model has learned only {} positions", context,
              model.context_limit);
  }
  if (model.dynamic_rope && context > model.context_limit) {
    bad_input("a context of {} is too long: dynamic RoPE scaling is supported up to {} positions",
              context, model.context_limit);
  }
  return context > 0 ? context : default_contexts(model).most;
}

}  // namespace hearth
