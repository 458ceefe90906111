#pragma once

#include <string>
#include <vector>

#include "gateway/engine/engine.h"

namespace hearth {

// Where the time of some steps went. Times and bytes are for one token. A plain value.
struct Breakdown {
  struct Component {
    std::string name;
    double busy_seconds = 0;
    double wait_seconds = 0;
    double bytes = 0;            // NaN if the worker does not report them.
    double seconds_at_peak = 0;  // To read them as fast as their memory allows.

    double bytes_per_second() const { return busy_seconds > 0 ? bytes / busy_seconds : 0; }
    double share_of_peak() const { return busy_seconds > 0 ? seconds_at_peak / busy_seconds : 0; }
  };

  std::vector<Component> components;
  std::string bottleneck;  // A component's name, or "link".

  // As a table.
  std::string text() const;
};

// Bytes per second.
struct PeakBandwidths {
  double ram = 0;
  double vram = 0;
};

// The gateway, the GPU worker, and each CPU worker that had work. The phase must have tokens.
Breakdown break_down(const EngineStats::Phase& phase, const PeakBandwidths& peaks);

// The same for CPU workers that ran with no GPU worker, whose place in `phase` is empty.
Breakdown break_down_cpu_side(const EngineStats::Phase& phase, const PeakBandwidths& peaks);

}  // namespace hearth
