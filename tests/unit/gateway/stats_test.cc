#include <gmock/gmock.h>

#include "gateway/api/metrics.h"
#include "tests/unit/gateway/fake_runner.h"

namespace hearth {
namespace {

using testing::HasSubstr;

// In every step the workers do the same.
class CountingRunner final : public StepRunner {
 public:
  explicit CountingRunner(std::function<void()> sampled = [] {}) : sampled_(std::move(sampled)) {}

  StepResult run(const Step& step) override {
    return {.logits = model_.run(step).logits,
            .gpu = {.neurons_fired = 3},
            .cpu = {.neurons_fired = 1},
            .workers = work_};
  }

  ExpertCounts conclude(const Step& /*step*/, std::span<const size_t> /*accepted*/) override {
    sampled_();
    return {};
  }
  void check() override {}

 private:
  FakeRunner model_;
  const std::function<void()> sampled_;
  const std::array<WorkerWork, 2> work_ = {
      {{{.bytes_read = 100}, 0.5, 0.25}, {{.bytes_read = 7, .neurons_fired = 1}, 2, 0.125}}};
};

std::unique_ptr<StepRunner> start_counting(const std::stop_token& /*stop*/) {
  return std::make_unique<CountingRunner>();
}

void run_to_the_end(Engine& engine, Request request) {
  const auto generation = engine.submit(std::move(request));
  while (!generation->wait(std::chrono::seconds(1)).finish) {
  }
}

TEST(Histograms, AValueOnABoundCountsInItsBucket) {
  Histogram histogram = Histogram::of_tokens();
  for (const double value : {0.0, 1.0, 2.0, 3.0, 1e9}) histogram.add(value);
  EXPECT_EQ(histogram.counts()[0], 2);
  EXPECT_EQ(histogram.counts()[1], 1);
  EXPECT_EQ(histogram.counts()[2], 1);
  EXPECT_EQ(histogram.counts().back(), 1);
  EXPECT_EQ(histogram.count(), 5);
  EXPECT_EQ(histogram.sum(), 1e9 + 6);
}

TEST(Metrics, EachWorkersFiguresAddUpAcrossARestart) {
  Engine engine({.limits = kLimits, .restart_attempts = 1}, start_counting({}), start_counting);
  run_to_the_end(engine, greedy({1, 2}, 4));
  EXPECT_THROW(run_to_the_end(engine, greedy({kKillsWorker}, 4)), Error);
  run_to_the_end(engine, greedy({1, 2}, 4));

  const std::string text = write_metrics(
      {.model_name = "m", .hot_neurons = 6, .cold_neurons = 10, .engine = engine.stats()});
  for (const auto& [series, value] : std::initializer_list<std::pair<const char*, const char*>>{
           {R"(worker_busy_seconds_total{worker="gpu",phase="prefill",)", "1"},
           {R"(worker_busy_seconds_total{worker="gpu",phase="decode",)", "3"},
           {R"(worker_busy_seconds_total{worker="cpu0",phase="decode",)", "12"},
           {R"(worker_wait_seconds_total{worker="gpu",phase="decode",)", "1.5"},
           {R"(worker_wait_seconds_total{worker="cpu0",phase="prefill",)", "0.25"},
           {R"(worker_read_bytes_total{worker="gpu",phase="decode",)", "600"},
           {R"(worker_read_bytes_total{worker="cpu0",phase="decode",)", "42"},
           {"worker_restarts_total{", "1"},
           {"density_ratio{", "0.25"},
           {"hot_share_ratio{", "0.75"}}) {
    EXPECT_THAT(text, HasSubstr(fmt::format("\nhearth_{}model_name=\"m\"}} {}\n", series, value)));
  }
}

TEST(Metrics, APreemptedRequestCountsOnce) {
  EngineLimits limits = kLimits;
  limits.kv_tokens = 128;
  Engine engine({.limits = limits, .policy = {.reuses_prefixes = true}},
                std::make_unique<FakeRunner>(limits), nullptr);
  for (const auto& each :
       engine.submit_all({greedy(Tokens(10, 1), 80), greedy(Tokens(20, 2), 70)})) {
    while (!each->wait(std::chrono::seconds(1)).finish) {
    }
  }
  const EngineStats stats = engine.stats();
  EXPECT_GT(stats.preemptions, 0);
  EXPECT_EQ(stats.started_prompt_tokens, 30);
  EXPECT_EQ(stats.cached_tokens, 0);
  EXPECT_EQ(stats.latencies.queue.count(), 2);
  EXPECT_EQ(stats.latencies.first_token.count(), 2);
  EXPECT_EQ(stats.latencies.between_tokens.count(), 148);
}

TEST(Metrics, TheRunnerHearsOfEachStepAfterItsSampling) {
  // The counts belong to the engine's thread while it lives.
  size_t sampled = 0;
  std::vector<size_t> heard;
  {
    Engine engine({kLimits}, std::make_unique<CountingRunner>([&] { heard.push_back(sampled); }),
                  nullptr);
    Request request = greedy({1}, 3);
    request.is_end = [&](int32_t /*token*/) { return ++sampled == 0; };
    run_to_the_end(engine, std::move(request));
  }
  EXPECT_THAT(heard, testing::ElementsAre(1, 2, 3));
}

}  // namespace
}  // namespace hearth
