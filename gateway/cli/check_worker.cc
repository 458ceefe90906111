#include <unistd.h>

#include "common/base/json.h"
#include "gateway/cli/commands.h"
#include "gateway/cli/stop_signals.h"

namespace hearth {
namespace {

void print_timings(const std::vector<check::Timing>& timings) {
  if (timings.empty()) return;
  print(fmt::format("\n{:<24}{:>10}{:>8}{:>12}{:>12}{:>8}\n", "a command", "ms", "GB/s", "stock ms",
                    "stock GB/s", "ratio"));
  for (const check::Timing& timing : timings) {
    print(fmt::format("{:<24}{:>10.3f}{:>8.1f}{:>12.3f}{:>12.1f}{:>8.2f}\n", timing.work,
                      timing.seconds * 1e3, timing.bytes / timing.seconds / 1e9,
                      timing.stock_seconds * 1e3, timing.bytes / timing.stock_seconds / 1e9,
                      timing.ratio()));
  }
}

Json describe_timings(const std::vector<check::Timing>& timings) {
  Json list = Json::array();
  for (const check::Timing& timing : timings) {
    list.push_back({{"work", timing.work},
                    {"seconds", timing.seconds},
                    {"bytes_per_s", timing.bytes / timing.seconds},
                    {"stock_seconds", timing.stock_seconds},
                    {"stock_bytes_per_s", timing.bytes / timing.stock_seconds},
                    {"ratio", timing.ratio()}});
  }
  return list;
}

}  // namespace

void check_worker_command(const CommonArguments& common, const check::CheckOptions& request) {
  namespace fs = std::filesystem;
  StopSignals signals;
  const TemporaryFolder folder;
  // An attached worker may be another user's, and random weights are no secret.
  fs::permissions(folder.path(), fs::perms::group_exec | fs::perms::others_exec,
                  fs::perm_options::add);
  const std::stop_callback leave_nothing(signals.drain_on_signal(), [&] {
    for (std::error_code error; fs::remove_all(folder.path(), error), error;) {
      if (error != std::errc::directory_not_empty) break;  // Else a file has just been added.
    }
    _exit(1);
  });

  constexpr std::array kVerdicts = {"passed", "failed", "skipped"};
  constexpr std::array kMarks = {"ok", "FAILED", "skip"};
  std::array<size_t, 3> counts{};
  Json checks = Json::array();
  std::string first_failure;
  const auto report = [&](const check::Result& result) {
    const auto verdict = static_cast<size_t>(result.verdict);
    const char* link = result.link == Transport::kGrpc ? "grpc" : "shm";
    ++counts[verdict];
    if (result.verdict == check::Result::Verdict::kFailed && first_failure.empty()) {
      first_failure = fmt::format("{}: {}", result.name, result.detail);
    }
    checks.push_back({{"name", result.name},
                      {"link", link},
                      {"result", kVerdicts[verdict]},
                      {"detail", result.detail}});
    if (common.json) return;
    print(
        fmt::format("{:<6} {:<4} {:<28} {}\n", kMarks[verdict], link, result.name, result.detail));
  };
  const std::vector<check::Timing> timings =
      check::check_worker(request, common.load.launch, folder.path(), report);

  const auto [passed, failed, skipped] = counts;
  if (common.json) {
    const Json json{{"passed", passed},
                    {"failed", failed},
                    {"skipped", skipped},
                    {"checks", checks},
                    {"timings", describe_timings(timings)}};
    print(json.dump() + "\n");
  } else {
    print_timings(timings);
    print(fmt::format("\n{} passed, {} failed, {} skipped\n", passed, failed, skipped));
  }
  if (failed > 0) {
    fail(ErrorCode::kUnavailable, "{} of {} checks failed; the first is {}", failed,
         passed + failed, first_failure);
  }
}

}  // namespace hearth
