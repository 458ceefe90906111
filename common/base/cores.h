#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Sets of CPUs, by the kernel's numbers and ascending. Tests give a `root` other than "/".
namespace hearth {

using CpuSet = std::vector<int>;

// From a list such as "0-3,8". Nothing if it is not one.
std::optional<CpuSet> parse_cpu_list(std::string_view text);
std::string cpu_list_text(std::span<const int> cpus);

// Empty if the file is missing.
CpuSet read_cpu_list(const std::filesystem::path& path);

// The lowest number among the CPUs of this one's physical core.
int core_of(int cpu, const std::filesystem::path& root = "/");

// On a hybrid processor, those of `cpus` that are not efficiency cores, if there are any.
CpuSet performance_cpus(std::span<const int> cpus, const std::filesystem::path& root = "/");

struct NumaNode {
  int number = 0;
  CpuSet cpus;
};

// The nodes that have any of `cpus`, with those. A kernel that knows of no nodes has node 0.
std::vector<NumaNode> numa_nodes(std::span<const int> cpus,
                                 const std::filesystem::path& root = "/");

// Disjoint sets of whole performance cores, each within one NUMA node if there are at least as many
// parts as nodes. Nothing if the cores are too few.
std::vector<CpuSet> divide_cores(std::span<const int> cpus, size_t parts,
                                 const std::filesystem::path& root = "/");

// While it lives, this thread and the processes that it starts run on `cpus` alone. None means no
// change.
class CpuBinding {
 public:
  explicit CpuBinding(std::span<const int> cpus);
  CpuBinding(const CpuBinding&) = delete;
  CpuBinding& operator=(const CpuBinding&) = delete;
  ~CpuBinding();

 private:
  CpuSet former_;
};

}  // namespace hearth
