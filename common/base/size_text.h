#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace hearth {

// "93.5 MiB", "3.53 GiB".
inline std::string size_text(uint64_t bytes) {
  const double mib = static_cast<double>(bytes) / (1 << 20);
  return mib < 1024 ? fmt::format("{:.1f} MiB", mib) : fmt::format("{:.2f} GiB", mib / 1024);
}

}  // namespace hearth
