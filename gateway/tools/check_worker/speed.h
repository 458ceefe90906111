#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "gateway/plan/options.h"

namespace hearth::check {

struct Timing {
  std::string work;
  double bytes = 0;    // Of the selected neurons in the file, in one command.
  double seconds = 0;  // The median command, as the gateway sees it.
  double stock_seconds = 0;

  // Above 1 if the worker is faster than the stock one.
  double ratio() const { return stock_seconds / seconds; }
};

// Times the options' worker and the stock one in turns, on about `bytes` of Q4_0 that it writes
// into `folder`. Both get the link that the first chooses. Throws if their outputs differ.
std::vector<Timing> time_against_stock(const LaunchOptions& options, size_t bytes,
                                       const std::filesystem::path& folder);

}  // namespace hearth::check
