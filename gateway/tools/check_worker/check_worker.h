#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/base/function_ref.h"
#include "gateway/tools/check_worker/speed.h"

// Tests a CPU worker against the protocol, and times it; see docs/reference/check-worker.md.
namespace hearth::check {

struct CheckOptions {
  std::string worker;                      // A command or an address.
  std::optional<Transport> transport;      // If absent, each link that it offers.
  std::vector<std::string> only;           // If any, the checks whose names start with one of them.
  size_t timed_bytes = size_t{256} << 20;  // 0 for no timing.
  double timeout_seconds = 20;
};

struct Result {
  enum class Verdict { kPassed, kFailed, kSkipped };

  std::string name;
  Transport link;
  Verdict verdict;
  std::string detail;  // One printable line.
};

// Reports each result as it comes. A worker's faults are results and are not thrown. `options` has
// the threads, and `folder` is an empty one for the weights.
std::vector<Timing> check_worker(const CheckOptions& request, LaunchOptions options,
                                 const std::filesystem::path& folder,
                                 FunctionRef<void(const Result&)> report);

}  // namespace hearth::check
