#include "gateway/engine/engine_stats.h"

#include <algorithm>
#include <cmath>

namespace hearth {

void EngineStats::Phase::add(const StepResult& step) {
  add_drafting(step);
  ffn_bytes_read += step.ffn_bytes_read;
  hot_fired += step.gpu.neurons_fired;
  cold_fired += step.cpu.neurons_fired;
  experts += step.experts;
}

void EngineStats::Phase::add_drafting(const StepResult& step) {
  bytes_read += step.gpu.bytes_read + step.cpu.bytes_read;
  vram_bytes_read += step.vram_bytes_read;
  workers.resize(std::max(workers.size(), step.workers.size()));
  for (size_t i = 0; i < step.workers.size(); ++i) workers[i] += step.workers[i];
}

EngineStats::Phase EngineStats::Phase::since(const Phase& then) const {
  Phase added{tokens - then.tokens,
              seconds - then.seconds,
              bytes_read - then.bytes_read,
              vram_bytes_read - then.vram_bytes_read,
              ffn_bytes_read - then.ffn_bytes_read,
              workers,
              hot_fired - then.hot_fired,
              cold_fired - then.cold_fired,
              {experts.picks - then.experts.picks, experts.hits - then.experts.hits,
               experts.uploads - then.experts.uploads},
              drafted_tokens - then.drafted_tokens,
              accepted_tokens - then.accepted_tokens};
  for (size_t i = 0; i < then.workers.size(); ++i) {
    const auto& [stats, busy_seconds, wait_seconds] = then.workers[i];
    WorkerWork& work = added.workers[i];
    work = {{work.stats.neurons_run - stats.neurons_run, work.stats.bytes_read - stats.bytes_read,
             work.stats.neurons_fired - stats.neurons_fired},
            work.busy_seconds - busy_seconds,
            work.wait_seconds - wait_seconds};
  }
  return added;
}

double EngineStats::Phase::gpu_load_share() const {
  if (experts.picks > 0) return experts.hit_share();
  if (!all_report(workers, &FfnStats::neurons_fired)) return NAN;
  return static_cast<double>(hot_fired) /
         static_cast<double>(std::max<uint64_t>(hot_fired + cold_fired, 1));
}

}  // namespace hearth
