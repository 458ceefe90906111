#include "gateway/tools/breakdown.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace hearth {
namespace {

Breakdown::Component component_of(std::string name, const WorkerWork& work, double tokens,
                                  uint64_t vram_bytes, const PeakBandwidths& peaks) {
  const bool unreported = work.stats.neurons_run > 0 && work.stats.bytes_read == 0;
  const double bytes = unreported ? NAN : static_cast<double>(work.stats.bytes_read);
  const auto in_vram = static_cast<double>(vram_bytes);
  const double at_peak =
      (bytes - in_vram) / peaks.ram + (vram_bytes > 0 ? in_vram / peaks.vram : 0);
  return {std::move(name), work.busy_seconds / tokens, work.wait_seconds / tokens, bytes / tokens,
          at_peak / tokens};
}

const Breakdown::Component& busiest(std::span<const Breakdown::Component> components) {
  return *std::ranges::max_element(components, {}, &Breakdown::Component::busy_seconds);
}

}  // namespace

Breakdown break_down_cpu_side(const EngineStats::Phase& phase, const PeakBandwidths& peaks) {
  Breakdown side;
  for (size_t i = 1; i < phase.workers.size(); ++i) {
    const WorkerWork& work = phase.workers[i];
    if (work.busy_seconds + work.wait_seconds <= 0) continue;
    side.components.push_back(
        component_of(phase.workers.size() > 2 ? fmt::format("CPU worker {}", i) : "CPU worker",
                     work, static_cast<double>(phase.tokens), 0, peaks));
  }
  if (!side.components.empty()) side.bottleneck = busiest(side.components).name;
  return side;
}

Breakdown break_down(const EngineStats::Phase& phase, const PeakBandwidths& peaks) {
  const auto tokens = static_cast<double>(phase.tokens);
  const Breakdown::Component gpu =
      component_of("GPU worker", phase.workers.at(0), tokens, phase.vram_bytes_read, peaks);
  const double in_workers = gpu.busy_seconds + gpu.wait_seconds;
  const Breakdown::Component gateway{"gateway", std::max(0.0, phase.seconds / tokens - in_workers),
                                     in_workers};
  Breakdown whole = break_down_cpu_side(phase, peaks);

  // A token takes the gateway's time, the GPU worker's, and that worker's waits for the CPU side.
  if (whole.components.empty() ||
      gpu.wait_seconds <= std::max(gpu.busy_seconds, gateway.busy_seconds)) {
    whole.bottleneck = gpu.busy_seconds >= gateway.busy_seconds ? gpu.name : gateway.name;
  } else if (2 * busiest(whole.components).busy_seconds < gpu.wait_seconds) {
    whole.bottleneck = "link";
  }
  whole.components.insert(whole.components.begin(), {gateway, gpu});
  return whole;
}

std::string Breakdown::text() const {
  std::string text = fmt::format("  {:<14}{:>10}{:>12}{:>8}{:>9}\n", "for a token", "busy, ms",
                                 "waits, ms", "GB/s", "of peak");
  for (const Component& part : components) {
    text += fmt::format("  {:<14}{:>10.3f}{:>12.3f}", part.name, 1e3 * part.busy_seconds,
                        1e3 * part.wait_seconds);
    if (part.bytes > 0) {
      text += fmt::format("{:>8.1f}{:>8.0f}%", part.bytes_per_second() / 1e9,
                          100 * part.share_of_peak());
    }
    text += '\n';
  }
  return text + fmt::format("  bottleneck: {}\n", bottleneck);
}

}  // namespace hearth
