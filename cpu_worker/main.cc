// The stock CPU worker.

#include "cpu_worker/cold_neurons.h"

int main(int argc, char** argv) {
  const hearth::WorkerKind stock{.program = "hearth-cpu-worker",
                                 .name = [] { return std::string(hearth::select_kernels().name); },
                                 .lends = true,
                                 .takes_experts = true,
                                 .create =
                                     [](size_t threads, size_t /*max_tokens*/) {
                                       return std::make_unique<hearth::ColdNeurons>(threads);
                                     }};
  return hearth::run_cpu_worker(stock, {argv, argv + argc});
}
