#include "gateway/trace/work_meter.h"

#include <algorithm>

namespace hearth {
namespace {

WorkerWork work_of(const FfnStats& stats, uint64_t busy_ns, uint64_t total_ns) {
  busy_ns = std::min(busy_ns, total_ns);
  return {stats, static_cast<double>(busy_ns) / 1e9, static_cast<double>(total_ns - busy_ns) / 1e9};
}

}  // namespace

bool WorkMeter::wants_timing(const Step& step) const {
  if (step.kind == StepKind::kDraft) return false;  // It waits for nobody.
  if (step.kind != StepKind::kDecode || !uses_graphs_) return true;
  // Not the first, which records the graph and loads kernels.
  const auto size = sizes_.find(step.tokens());
  return size != sizes_.end() && size->second.steps % kTimedEvery == 1;
}

bool WorkMeter::is_typical(const Step& step) const {
  return !uses_graphs_ || (sizes_.contains(step.tokens()) && !wants_timing(step));
}

uint64_t WorkMeter::gpu_busy_ns(const StepRecord& record) {
  const std::span<const WorkResult> results = record.gpu_results;
  uint64_t busy_ns = record.gpu_total.nanoseconds;
  for (size_t i = 0; i < results.size(); ++i) {
    if (record.program[i].operation == GpuOperation::kMerge)
      busy_ns -= std::min(busy_ns, results[i].nanoseconds);
  }
  if (record.kind != StepKind::kDecode) return busy_ns;
  Size& size = sizes_[record.tokens];
  ++size.steps;
  if (!results.empty()) size.busy_ns = busy_ns;
  // With no CPU worker in the step there is nothing to wait for.
  const bool merges =
      std::ranges::count(record.program, GpuOperation::kMerge, &GpuInstruction::operation) > 0;
  return merges ? size.busy_ns : busy_ns;
}

std::span<const WorkerWork> WorkMeter::read(const StepRecord& record) {
  const uint64_t total_ns = record.gpu_total.nanoseconds;
  work_.assign(1, work_of(record.gpu_total.stats(), gpu_busy_ns(record), total_ns));
  for (const StepRecord::CpuWorker& worker : record.cpu_workers) {
    FfnStats stats;
    uint64_t busy_ns = 0;
    for (const WorkResult& result : worker.results) {
      stats += result.stats();
      busy_ns += std::min(result.nanoseconds, total_ns);
    }
    work_.push_back(work_of(stats, busy_ns, worker.commands.empty() ? 0 : total_ns));
  }
  return work_;
}

}  // namespace hearth
