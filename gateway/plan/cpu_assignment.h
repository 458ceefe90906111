#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "common/base/cores.h"

namespace hearth {

// Where a worker runs.
struct CpuAssignment {
  CpuSet cpus;  // If empty, wherever the gateway may.
  size_t threads = 1;
};

// The sets that a value of --gpu-cores or --cpu-cores names among `allowed`: one for a list or for
// "node:N", and one for each node for "numa". `option` is for the error.
std::vector<CpuSet> parse_cores(std::string_view option, std::string_view text,
                                std::span<const int> allowed,
                                const std::filesystem::path& root = "/");

}  // namespace hearth
