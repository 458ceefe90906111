#include "gateway/tools/check_worker/speed.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <thread>

#include "common/base/arithmetic.h"
#include "gateway/tools/check_worker/tested_worker.h"

namespace hearth::check {
namespace {

// The cold 70% of a layer of Llama-2-7B.
constexpr size_t kTimedWidth = 4096;
constexpr size_t kTimedNeurons = 7680;

constexpr size_t kRounds = 7;

struct Workload {
  std::string_view name;
  size_t tokens;
  double share;  // Of the neurons.
};

constexpr std::array<Workload, 3> kWorkloads = {
    {{"decode, all neurons", 1, 1}, {"decode, a list of 10%", 1, 0.1}, {"batch of 32", 32, 1}}};

size_t neuron_bytes() { return 3 * info(WeightType::kQ4_0).bytes(kTimedWidth); }

ColdLoad write_timed_layers(size_t bytes, const std::filesystem::path& folder) {
  const size_t neurons = ceil_div(bytes, neuron_bytes());
  const size_t layers = ceil_div(neurons, kTimedNeurons);
  std::vector<uint32_t> all(round_up(ceil_div(neurons, layers), kGroup));
  std::iota(all.begin(), all.end(), 0);
  ColdLoad load{.max_tokens = kWorkloads.back().tokens};
  for (uint32_t i = 0; i < layers; ++i) {
    load.layers.push_back({write_random_ffn(folder / fmt::format("timed-{}", i),
                                            {WeightType::kQ4_0}, kTimedWidth, all.size(), i),
                           all});
  }
  return load;
}

// One command for each layer. Going through them all keeps the weights out of the caches.
class Round {
 public:
  Round(const Workload& work, const ColdLoad& load, Random& random)
      : input_(work.tokens * kTimedWidth), selections_(work.tokens), layers_(load.layers.size()) {
    fill_inputs(input_, random);
    if (work.share == 1) return;
    const auto neurons = static_cast<uint32_t>(load.layers[0].neurons.size());
    list_.resize(neurons);
    std::iota(list_.begin(), list_.end(), 0);
    while (list_.size() > static_cast<size_t>(work.share * neurons)) {
      std::swap(list_[random.next() % list_.size()], list_.back());
      list_.pop_back();
    }
    std::ranges::sort(list_);
    std::ranges::fill(selections_, Selection{Selection::Kind::kList, list_});
  }

  // Adds the mean time of a command to `seconds`, and returns the outputs.
  std::vector<float> run(LoneWorker& worker, std::vector<double>& seconds) const {
    constexpr std::chrono::nanoseconds kLongestRest = std::chrono::milliseconds(50);
    std::vector<float> outputs(layers_ * input_.size());
    const auto command = [&](size_t layer) {
      const auto output = std::span(outputs).subspan(layer * input_.size(), input_.size());
      worker.run(layer, {input_, selections_, output});
    };
    command(layers_ - 1);  // Wakes its threads.
    const Stopwatch watch;
    for (size_t layer = 0; layer < layers_; ++layer) command(layer);
    seconds.push_back(watch.seconds() / static_cast<double>(layers_));
    // Its threads may spin for a while, on the cores that the other worker needs next.
    std::this_thread::sleep_for(std::min(kLongestRest, 4 * watch.elapsed()));
    return outputs;
  }

 private:
  std::vector<float> input_;
  std::vector<uint32_t> list_;
  std::vector<Selection> selections_;
  size_t layers_;
};

// A speed means nothing if the work was not done. The bound leaves room for both workers'
// rounding, which grows with a layer's largest value.
void check_same_outputs(std::span<const float> outputs, std::span<const float> stock) {
  constexpr double kMaxDifference = 0.1;
  double differences = 0;
  double squares = 0;
  for (size_t i = 0; i < stock.size(); ++i) {
    differences += std::pow(outputs[i] - stock[i], 2);
    squares += std::pow(stock[i], 2);
  }
  const double difference = std::sqrt(differences / squares);
  if (difference <= kMaxDifference) return;
  fail(ErrorCode::kUnavailable, "at a width of {}, its output is {:.3g}% off the stock worker's",
       kTimedWidth, 100 * difference);
}

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

std::vector<Timing> time_against_stock(const LaunchOptions& options, size_t bytes,
                                       const std::filesystem::path& folder) {
  ColdLoad load = write_timed_layers(bytes, folder);
  load.threads = options.thread_count();
  LoneWorker worker(options);
  worker.load(load);
  LaunchOptions stock_options = options;
  stock_options.cpu_workers.clear();
  stock_options.transport = worker.shares_memory() ? Transport::kSharedMemory : Transport::kGrpc;
  std::optional<LoneWorker> stock;
  in_context("the stock worker", [&] { stock.emplace(stock_options).load(load); });

  std::vector<Timing> timings;
  Random random(0);
  for (const Workload& work : kWorkloads) {
    std::vector<double> seconds;
    std::vector<double> stock_seconds;
    for (size_t i = 0; i < kRounds; ++i) {
      const Round round(work, load, random);
      in_context(work.name, [&] {
        const std::vector<float> outputs = round.run(worker, seconds);
        check_same_outputs(outputs, round.run(*stock, stock_seconds));
      });
    }
    const double neurons = std::floor(work.share * load.layers[0].neurons.size());
    timings.push_back({std::string(work.name), neurons * static_cast<double>(neuron_bytes()),
                       median_of(seconds), median_of(stock_seconds)});
  }
  return timings;
}

}  // namespace hearth::check
