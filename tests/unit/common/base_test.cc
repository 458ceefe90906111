#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <ctime>
#include <numeric>
#include <thread>

#include "common/base/file.h"
#include "common/base/half.h"
#include "common/base/json.h"
#include "common/base/resources.h"
#include "common/base/spin.h"
#include "common/base/thread_pool.h"
#include "tests/support/expect_error.h"

namespace hearth {
namespace {

TEST(Half, EveryFiniteValueFollowsTheDefinitionAndComesBack) {
  for (uint32_t bits = 0; bits < 0x7C00; ++bits) {
    const int exponent = static_cast<int>(bits >> 10);
    const double value =
        exponent == 0 ? std::ldexp(bits, -24) : std::ldexp(1024 + (bits & 1023), exponent - 25);
    ASSERT_EQ(half_to_float(bits), value);
    ASSERT_EQ(half_to_float(bits | 0x8000), -value);
    ASSERT_EQ(float_to_half(static_cast<float>(value)), bits);
  }
  EXPECT_TRUE(std::isinf(half_to_float(0x7C00)));
  EXPECT_TRUE(std::isnan(half_to_float(float_to_half(NAN))));
}

TEST(Half, TiesRoundToEven) {
  for (uint32_t bits = 0; bits + 1 < 0x7C00; ++bits) {
    const float middle = (half_to_float(bits) + half_to_float(bits + 1)) / 2;
    ASSERT_EQ(float_to_half(middle), bits + bits % 2);
    ASSERT_EQ(float_to_half(std::nextafter(middle, 0.0F)), bits);
    ASSERT_EQ(float_to_half(std::nextafter(middle, INFINITY)), bits + 1);
  }
  EXPECT_EQ(float_to_half(65520), 0x7C00);
}

TEST(ErrorMessage, IsOneLineOfValidText) {
  EXPECT_STREQ(Error(ErrorCode::kInternal, "a\nb\x1b[0m é \xff").what(), "a b [0m é ?");
}

TEST(JsonObject, DeepNestingIsRefusedButBracketsInStringsAreNot) {
  const std::string brackets(100, '[');
  EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"deeper"},
                         [&] { parse_json_object("{\"a\":" + brackets, "x"); }));
  EXPECT_EQ(parse_json_object("{\"a\":\"\\\"" + brackets + "\"}", "x")["a"], "\"" + brackets);
}

TEST(JsonObject, OnlyAFileMayHoldPythonsNumbers) {
  const TemporaryFolder folder;
  const auto read = [&](std::string_view text) {
    write_file_atomically(folder.path() / "x", text);
    return read_json_object(folder.path() / "x");
  };
  const std::string text = R"({"a": [Infinity,-Infinity], "b": {"c":NaN}, "NaN": "\\\" NaN"})";
  const Json json = read(text);
  EXPECT_EQ(json["a"], Json({INFINITY, -INFINITY}));
  EXPECT_TRUE(std::isnan(json["b"]["c"].get<double>()));
  EXPECT_EQ(json["NaN"], "\\\" NaN");
  EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"byte 8"}, [&] { parse_json_object(text, "x"); }));
  EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"byte 10"}, [&] { read(R"({"a":NaN,})"); }));
  for (const char* wrong : {R"({"a":1NaN})", R"({"a":-NaN})", R"({"a":NaN.5})", "{NaN:1}"}) {
    EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"not valid"}, [&] { read(wrong); })) << wrong;
  }
}

TEST(Files, AFailedAtomicWriteLeavesNothing) {
  const TemporaryFolder folder;
  std::filesystem::create_directory(folder.path() / "taken");
  EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"taken"},
                         [&] { write_file_atomically(folder.path() / "taken", "x"); }));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(Files, OneOverTheLimitIsRefusedAndNotCut) {
  const TemporaryFolder folder;
  write_file_atomically(folder.path() / "f", "12345");
  EXPECT_EQ(read_file(folder.path() / "f", 5), "12345");
  EXPECT_TRUE(
      fails_with(ErrorCode::kBadInput, {"4 bytes"}, [&] { read_file(folder.path() / "f", 4); }));
}

TEST(Pool, RunsEachTaskOnceAndNeverSharesASlot) {
  ThreadPool pool(5);
  std::vector<int> runs(2000);
  std::array<std::atomic<int>, 5> users{};
  std::atomic<int> clashes = 0;
  pool.run(runs.size(), [&](size_t index, size_t slot) {
    clashes += users.at(slot)++;
    std::this_thread::yield();
    ++runs[index];
    --users.at(slot);
  });
  EXPECT_EQ(runs, std::vector(2000, 1));
  EXPECT_EQ(clashes, 0);
}

TEST(Pool, PassesOnAnErrorAndStaysUsable) {
  ThreadPool pool(3);
  EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"task 40"}, [&] {
    pool.run(100, [](size_t index, size_t /*slot*/) {
      if (index == 40) bad_input("task {}", index);
    });
  }));
  std::atomic<size_t> sum = 0;
  pool.run(10, [&](size_t index, size_t /*slot*/) { sum += index; });
  EXPECT_EQ(sum, 45);
}

class Machine : public testing::Test {
 protected:
  void put(const std::string& path, const std::string& content) {
    std::filesystem::create_directories((root_.path() / path).parent_path());
    write_file_atomically(root_.path() / path, content);
  }

  size_t threads(size_t cpu_count = 16) {
    std::vector<int> cpus(cpu_count);
    std::iota(cpus.begin(), cpus.end(), 0);
    return default_thread_count(cpus, root_.path());
  }

  MemoryLimits memory() { return memory_limits(root_.path()); }

 private:
  TemporaryFolder root_;
};

TEST_F(Machine, WithNoQuotaEveryAllowedCpuCounts) {
  put("proc/self/cgroup", "0::/\n");
  put("sys/fs/cgroup/cpu.max", "max 100000\n");
  EXPECT_EQ(threads(), 16);
  EXPECT_EQ(threads(2), 2);
}

TEST_F(Machine, AQuotaOfHalfACpuGivesOneThread) {
  put("proc/self/cgroup", "0::/\n");
  put("sys/fs/cgroup/cpu.max", "50000 100000\n");
  EXPECT_EQ(threads(), 1);
}

TEST_F(Machine, AnAncestorsQuotaOfTwoOfSixteenGivesTwo) {
  put("proc/self/cgroup", "0::/pod/container\n");
  put("sys/fs/cgroup/pod/cpu.max", "200000 100000\n");
  put("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  EXPECT_EQ(threads(), 2);
}

TEST_F(Machine, VersionOneQuotasCountToo) {
  put("proc/self/cgroup", "3:cpuset:/other\n2:cpu,cpuacct:/job\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  put("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "350000\n");
  put("sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(threads(), 3);
}

TEST_F(Machine, HyperthreadsAndEfficiencyCoresDoNotCount) {
  for (int cpu = 0; cpu < 12; ++cpu) {
    put(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu),
        fmt::format("{}-{}\n", cpu / 2 * 2, cpu / 2 * 2 + 1));
  }
  put("sys/devices/cpu_atom/cpus", "12-14,15\n");
  EXPECT_EQ(threads(), 6);
}

TEST_F(Machine, MemoryIsTheCgroupsWhereThatIsLess) {
  put("proc/meminfo", "MemTotal: 1000 kB\nMemFree: 1 kB\nMemAvailable: 900 kB\n");
  EXPECT_EQ(memory().total, 1024000);
  EXPECT_EQ(memory().available, 921600);
  put("proc/self/cgroup", "0::/job\n");
  put("sys/fs/cgroup/job/memory.max", "8000\n");
  put("sys/fs/cgroup/job/memory.stat", "anon 3000\nfile 4000\n");
  EXPECT_EQ(memory().total, 8000);
  EXPECT_EQ(memory().available, 5000);
}

TEST(ThreadPool, WhileAwakeRunsEachTaskOnceAndInSlotsOfTheirOwn) {
  ThreadPool pool(4);
  for (size_t count = 0; count < 300; ++count) {
    const ThreadPool::Awake awake(pool);
    std::vector<std::atomic<int>> runs(count);
    std::array<std::atomic<int>, 4> in_slot{};
    pool.run(count, [&](size_t task, size_t slot) {
      EXPECT_EQ(++in_slot.at(slot), 1);
      if (task > 0) spin_until([&] { return runs[task - 1] > 0; });
      ++runs[task];
      --in_slot.at(slot);
    });
    EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), count);
  }
}

TEST(ThreadPool, WhileAwakeRethrowsAnErrorAndGoesOn) {
  ThreadPool pool(3);
  const ThreadPool::Awake awake(pool);
  const auto faulty = [](size_t task, size_t /*slot*/) {
    if (task % 7 == 3) bad_input("task {}", task);
  };
  EXPECT_THROW(pool.run(100, faulty), Error);
  std::atomic<size_t> total = 0;
  pool.run(100, [&](size_t task, size_t /*slot*/) { total += task; });
  EXPECT_EQ(total, 4950);
}

}  // namespace
}  // namespace hearth
