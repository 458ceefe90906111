#include "gateway/plan/cpu_assignment.h"

#include <algorithm>

#include "common/base/error.h"

namespace hearth {

std::vector<CpuSet> parse_cores(std::string_view option, std::string_view text,
                                std::span<const int> allowed, const std::filesystem::path& root) {
  std::vector<CpuSet> sets;
  CpuSet numbers;
  for (NumaNode& node : numa_nodes(allowed, root)) {
    numbers.push_back(node.number);
    if (text == "numa" || text == fmt::format("node:{}", node.number)) {
      sets.push_back(std::move(node.cpus));
    }
  }
  if (!sets.empty()) return sets;
  if (text.starts_with("node:")) {
    bad_input("{} is '{}', but the NUMA nodes with usable CPUs are {}", option, text,
              cpu_list_text(numbers));
  }
  const std::optional<CpuSet> cpus = parse_cpu_list(text);
  if (!cpus) bad_input("{} is '{}'; give a list such as 0-3,8, or node:N, or numa", option, text);
  if (!std::ranges::includes(allowed, *cpus)) {
    bad_input("{} is '{}', but the usable CPUs are {}", option, text, cpu_list_text(allowed));
  }
  return {*cpus};
}

}  // namespace hearth
