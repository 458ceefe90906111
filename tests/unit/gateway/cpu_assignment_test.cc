#include <gtest/gtest.h>

#include <numeric>

#include "common/base/file.h"
#include "gateway/plan/options.h"
#include "gateway/workers/speed_probe.h"
#include "tests/support/expect_error.h"

namespace hearth {
namespace {

// Two nodes of 4 and 2 cores. CPU n + 6 is the second thread of core n.
class TwoNodes : public testing::Test {
 protected:
  TwoNodes() {
    std::iota(all.begin(), all.end(), 0);
    put("node/online", "0,2");
    put("node/node0/cpulist", "0-3,6-9");
    put("node/node2/cpulist", "4-5,10-11");
    for (const int cpu : all) {
      put(fmt::format("cpu/cpu{}/topology/thread_siblings_list", cpu),
          fmt::format("{},{}", cpu % 6, cpu % 6 + 6));
    }
  }

  void put(const std::string& name, const std::string& line) const {
    const std::filesystem::path path = root.path() / "sys/devices/system" / name;
    std::filesystem::create_directories(path.parent_path());
    write_file_atomically(path, line + "\n");
  }

  static std::string text_of(const std::vector<CpuSet>& sets) {
    std::string text;
    for (const CpuSet& set : sets) text += "[" + cpu_list_text(set) + "]";
    return text;
  }

  std::string divided(size_t parts) const { return text_of(divide_cores(all, parts, root.path())); }
  std::string parsed(std::string_view text) const {
    return text_of(parse_cores("--cpu-cores", text, all, root.path()));
  }

  TemporaryFolder root;
  CpuSet all = CpuSet(12);
};

TEST_F(TwoNodes, PartsAreWholeCoresOfOneNode) {
  EXPECT_EQ(divided(1), "[0-11]");
  EXPECT_EQ(divided(2), "[0-3,6-9][4-5,10-11]");
  EXPECT_EQ(divided(3), "[0-1,6-7][2-3,8-9][4-5,10-11]");
  EXPECT_EQ(divided(6), "[0,6][1,7][2,8][3,9][4,10][5,11]");
  EXPECT_EQ(divided(7), "");
}

TEST_F(TwoNodes, CoresAreNamedByListOrNode) {
  EXPECT_EQ(parsed("numa"), "[0-3,6-9][4-5,10-11]");
  EXPECT_EQ(parsed("node:2"), "[4-5,10-11]");
  EXPECT_EQ(parsed("7, 0-2,1"), "[0-2,7]");
  EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"node:1", "0,2"}, [&] { parsed("node:1"); }));
  EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"10-12", "0-11"}, [&] { parsed("10-12"); }));
  for (const char* wrong : {"", "1,", "3-1", "-1", "1-", "a", "0-99999999999", "1 2"}) {
    EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"give a list"}, [&] { parsed(wrong); })) << wrong;
  }
}

TEST(CpuAssignments, StartedWorkersTakeTheSetsInOrder) {
  const LaunchOptions options{.cpu_workers = {"a", "unix:/b", "c"},
                              .threads = 8,
                              .gpu_threads = 3,
                              .cpu_threads = 2,
                              .cpu_cores = {{0}, {1}}};
  LoadOptions{.launch = options}.check_cpu_workers();
  EXPECT_EQ(options.cpu_assignment(0).cpus, CpuSet{0});
  EXPECT_EQ(options.cpu_assignment(1).cpus, CpuSet{});
  EXPECT_EQ(options.cpu_assignment(2).cpus, CpuSet{1});
  EXPECT_EQ(options.cpu_side().threads, 4);
  EXPECT_EQ(options.gpu_assignment().threads, 3);
}

TEST(CpuAssignments, OneWorkerHasAllThreadsAndIsNotBound) {
  const CpuAssignment assignment = LaunchOptions{.threads = 5}.cpu_assignment(0);
  EXPECT_EQ(assignment.threads, 5);
  EXPECT_TRUE(assignment.cpus.empty());
}

TEST(Shares, FollowSpeedsThatDifferByMoreThanNoise) {
  EXPECT_EQ(shares_for_speeds(std::array{10.0, 11.0}), (std::vector{1.0, 1.0}));
  EXPECT_EQ(shares_for_speeds(std::array{10.0, 30.0}), (std::vector{10.0, 30.0}));
}

}  // namespace
}  // namespace hearth
