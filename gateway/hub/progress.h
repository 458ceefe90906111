#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>

#include "common/base/status_line.h"

namespace hearth::hub {

// "861 B", "269.1 MB".
std::string format_bytes(uint64_t bytes);

// "[####      ]  42% of 269.1 MB, 31.0 MB/s, 0:05 left", in fewer than `columns` characters. With
// no room for the bar, only the figures.
std::string progress_line(uint64_t done, uint64_t total, double bytes_per_second, size_t columns);

// Shows one transfer on stderr: a redrawn bar on a terminal, erased at the end, and otherwise a
// log line each quarter. Not thread-safe.
class Progress {
 public:
  Progress(uint64_t done, uint64_t total);

  void update(uint64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  uint64_t first_;
  uint64_t total_;
  uint64_t shown_;
  bool terminal_;
  StatusLine line_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point shown_at_ = started_;
};

}  // namespace hearth::hub
