// hearth-bench-misses THREADS ROUNDS: plays a GPU to the stock CPU worker, on random experts of
// Qwen3-30B-A3B's shape in Q4_K_M's types. Each layer has two misses, after a gap in which the GPU
// would attend. For each round it prints the rate at which the worker read while it worked.

#include <algorithm>
#include <array>
#include <thread>

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "gateway/tools/bench.h"
#include "gateway/workers/lone_worker.h"

namespace hearth {
namespace {

constexpr size_t kLayers = 48;
constexpr uint32_t kHeld = 8;  // In a layer. Together they are far beyond any cache.
constexpr auto kGap = std::chrono::microseconds(300);

ColdLoad make_load(size_t threads) {
  const Model model = open_model({.synthetic_shape = "30b-a3b", .quant = WeightType::kQ4_K});
  ColdLoad load{.threads = threads};
  for (const auto& [layer, spec] : expert_layers(model)) {
    std::vector<FfnSpec> experts(spec.experts.begin(), spec.experts.begin() + kHeld);
    for (FfnSpec& expert : experts) {
      if (layer % 2 == 0) expert.down.type = expert.down.load_as = WeightType::kQ6_K;
    }
    load.layers.push_back(ColdLoad::Layer::of_experts(experts, {0, 1, 2, 3, 4, 5, 6, 7}));
  }
  return load;
}

// The median step's rate. A worker keeps its threads awake when its fences are a GPU's.
double time_steps(LoneWorker& worker, size_t width, bool awake, Random& random) {
  constexpr size_t kSteps = 40;
  std::vector<float> input(width);
  for (float& value : input) value = static_cast<float>(random.uniform() - 0.5);
  std::vector<float> output(width);
  std::array<uint32_t, 2> positions{};
  const std::array<float, 2> weights = {0.5F, 0.5F};
  const Selection selection{Selection::Kind::kExperts, positions, weights};
  const FfnJob job{input, {&selection, 1}, output};
  std::vector<double> rates;
  while (rates.size() < kSteps) {
    std::vector<CpuCommand> commands;
    for (size_t layer = 0; layer < kLayers; ++layer) {
      commands.push_back(worker.cold_command(layer, layer, job));
      commands.back().flags |= awake ? CpuCommand::kPollFence : 0;
    }
    worker.ring(commands);
    for (const CpuCommand& command : commands) {
      positions = {static_cast<uint32_t>(random.next() % (kHeld / 2)),
                   static_cast<uint32_t>(kHeld / 2 + random.next() % (kHeld / 2))};
      worker.write_job(job);
      std::this_thread::sleep_for(kGap);
      auto& published = worker.memory().at<Fence>(command.wait);
      awake ? published.word.store(1) : published.signal();
      worker.await_signal(command);
    }
    worker.await_step();
    double bytes = 0;
    double nanoseconds = 0;
    for (const WorkResult& result : worker.channel().results.first(kLayers)) {
      bytes += static_cast<double>(result.bytes_read);
      nanoseconds += static_cast<double>(result.nanoseconds);
    }
    rates.push_back(1e9 * bytes / nanoseconds);
  }
  std::ranges::sort(rates);
  return rates[kSteps / 2];
}

void run_rounds(size_t threads, size_t rounds) {
  ColdLoad load = make_load(threads);
  const size_t width = load.layers[0].ffn.width();
  LoneWorker worker({.threads = threads});
  worker.load(std::move(load), 0, kLayers);
  Random random(1);
  Json results = Json::array();
  while (results.size() < rounds) {
    results.push_back({{"memory_bytes_per_s", measure_bandwidth(threads)},
                       {"awake_bytes_per_s", time_steps(worker, width, true, random)},
                       {"asleep_bytes_per_s", time_steps(worker, width, false, random)}});
  }
  fmt::print("{}\n", results.dump());
}

}  // namespace
}  // namespace hearth

int main(int argc, char** argv) {
  try {
    hearth::log::init("hearth-bench-misses");
    if (argc != 3) hearth::bad_input("give the threads and the rounds");
    hearth::run_rounds(std::stoul(argv[1]), std::stoul(argv[2]));
    return 0;
  } catch (const std::exception& exception) {
    hearth::log::error("{}", exception.what());
    return 1;
  }
}
