#include "gateway/tools/recording/cpu_playback.h"

#include <algorithm>
#include <cmath>

#include "gateway/workers/lone_worker.h"

namespace hearth {

CpuPlayback play_to_cpu_workers(const Recording& recording, const Plan& plan) {
  const RecordedRun& run = recording.run();
  const size_t workers = run.cpu_shares.size();
  BenchResult result{.steps = run.steps};
  result.prefill.tokens = std::max<size_t>(run.work.prompt_tokens, 1) * run.work.sequences;
  result.decode.tokens = run.work.decode_steps * run.work.sequences;
  result.prefill.workers.resize(1 + workers);
  result.decode.workers.resize(1 + workers);
  double squared_error = 0;
  double squared_answers = 0;
  std::vector<float> output;

  for (size_t index = 0; index < workers; ++index) {
    size_t per_step = 0;
    for (size_t layer = 0; layer < plan.model.layers.size(); ++layer)
      per_step += plan.gives_work(layer, index) ? 1 : 0;
    if (per_step == 0) continue;
    LoneWorker worker(plan.options.launch, index);
    worker.load(plan.cold_load(index));
    size_t left = recording.exchanges(index).size();
    for (const Recording::Exchange& exchange : recording.exchanges(index)) {
      output.resize(exchange.output.size());
      const Stopwatch watch;
      const FfnStats stats = worker.run(
          exchange.layer,
          {exchange.input, exchange.selections, output, exchange.no_skip, exchange.threshold});
      const double seconds = watch.seconds();
      for (size_t i = 0; i < output.size(); ++i) {
        squared_error += std::pow(double{output[i]} - exchange.output[i], 2);
        squared_answers += std::pow(double{exchange.output[i]}, 2);
      }
      const size_t later_steps = --left / per_step;
      if (later_steps >= run.steps) continue;  // The warm-up.
      EngineStats::Phase& phase =
          later_steps < run.work.decode_steps ? result.decode : result.prefill;
      phase.workers[1 + index] += {stats, seconds};
      phase.bytes_read += stats.bytes_read;
      phase.seconds = std::max(phase.seconds, phase.workers[1 + index].busy_seconds);
    }
  }
  return {std::move(result), squared_answers > 0 ? std::sqrt(squared_error / squared_answers) : 0};
}

}  // namespace hearth
