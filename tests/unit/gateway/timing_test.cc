#include <gtest/gtest.h>

#include "common/base/json.h"
#include "gateway/tools/breakdown.h"
#include "gateway/trace/trace_events.h"
#include "gateway/trace/work_meter.h"

namespace hearth {
namespace {

// One layer, in microseconds: Publish 0-1, Hot 1-4, Merge 4-10, and beside them Cold 2-9.
class OneLayer : public testing::Test {
 protected:
  static WorkResult during(uint64_t start, uint64_t end) {
    return {.nanoseconds = 1000 * (end - start), .started_ns = kStart + 1000 * start};
  }

  StepRecord record(bool timed = true, uint64_t end = 10) const {
    return {kStart,
            kStart + 1000 * end,
            StepKind::kDecode,
            1,
            1,
            during(0, end),
            program,
            std::span(gpu_results).first(timed ? 3 : 0),
            {{cpu_commands, cpu_results}}};
  }

  std::string traced() const {
    std::string text;
    for (const Json& event : Json::parse("[" + trace_step(record()).substr(1) + "]")) {
      const double start = event["ts"].get<double>() - kStart / 1e3;
      text += fmt::format("{}:{} {}-{} ", event["pid"].get<int>(), event["name"].get<std::string>(),
                          start, start + event["dur"].get<double>());
    }
    return text;
  }

  static constexpr uint64_t kStart = 5'000'000;
  std::vector<GpuInstruction> program = {{.operation = GpuOperation::kPublish, .signal = 64},
                                         {.operation = GpuOperation::kHot},
                                         {.operation = GpuOperation::kMerge, .wait = 128}};
  std::vector<WorkResult> gpu_results = {during(0, 1), during(1, 4), during(4, 10)};
  std::vector<CpuCommand> cpu_commands = {
      {.operation = CpuOperation::kCold, .wait = 64, .signal = 128}};
  std::vector<WorkResult> cpu_results = {during(2, 9)};
};

TEST_F(OneLayer, EachSidesWaitIsAnEvent) {
  EXPECT_EQ(traced(),
            "1:Step 0-10 3:Wait 0-2 3:Cold 2-9 2:Publish 0-1 2:Hot 1-4 2:Wait 4-9 2:Merge 9-10 ");
}

TEST_F(OneLayer, AWorkersWrongTimesStayWithinTheStep) {
  cpu_results[0].started_ns = 0;
  EXPECT_NE(traced().find("3:Cold 1-8 "), std::string::npos);
  cpu_results[0] = {.nanoseconds = UINT64_MAX, .started_ns = 1};
  EXPECT_NE(traced().find("3:Cold 0-10 "), std::string::npos);
  EXPECT_DOUBLE_EQ(WorkMeter(false).read(record())[1].busy_seconds, 10e-6);
}

TEST_F(OneLayer, StepsInAGraphTakeTheirBusyTimeFromTheLastTimedOne) {
  const std::vector<int32_t> token = {1};
  const Step step{.kind = StepKind::kDecode, .slices = {{.tokens = token, .outputs = 1}}};
  WorkMeter meter(true);
  size_t timed_steps = 0;
  for (size_t i = 0; i < 2 * WorkMeter::kTimedEvery; ++i) {
    const bool timed = meter.wants_timing(step);
    timed_steps += timed ? 1 : 0;
    const std::span<const WorkerWork> work = meter.read(record(timed, timed ? 10 : 12));
    if (i < 2 || timed) continue;
    ASSERT_DOUBLE_EQ(work[0].busy_seconds, 4e-6);
    ASSERT_DOUBLE_EQ(work[0].wait_seconds, 8e-6);
    ASSERT_DOUBLE_EQ(work[1].busy_seconds, 7e-6);
  }
  EXPECT_EQ(timed_steps, 2);
}

TEST(Breakdowns, NameTheLargestPartOfATokensTime) {
  const auto bottleneck = [](double gateway, double gpu, double wait, double first, double second) {
    const EngineStats::Phase phase{.tokens = 2,
                                   .seconds = gateway + gpu + wait,
                                   .workers = {{{}, gpu, wait}, {{}, first, 1}, {{}, second, 1}}};
    return break_down(phase, {1, 1}).bottleneck;
  };
  EXPECT_EQ(bottleneck(5, 4, 3, 3, 3), "gateway");
  EXPECT_EQ(bottleneck(1, 4, 3, 5, 5), "GPU worker");
  EXPECT_EQ(bottleneck(1, 4, 5, 2, 6), "CPU worker 2");
  EXPECT_EQ(bottleneck(1, 4, 5, 2, 1), "link");
}

TEST(Breakdowns, SetEachMemorysBytesAgainstItsOwnPeak) {
  const EngineStats::Phase phase{
      .tokens = 1, .seconds = 4, .vram_bytes_read = 100, .workers = {{{.bytes_read = 120}, 4, 0}}};
  const Breakdown::Component gpu = break_down(phase, {.ram = 10, .vram = 100}).components.at(1);
  EXPECT_DOUBLE_EQ(gpu.bytes_per_second(), 30);
  EXPECT_DOUBLE_EQ(gpu.share_of_peak(), 0.75);
}

}  // namespace
}  // namespace hearth
