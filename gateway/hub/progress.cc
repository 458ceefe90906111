#include "gateway/hub/progress.h"

#include <fmt/core.h>

#include "common/base/log.h"

namespace hearth::hub {
namespace {

std::string progress_figures(uint64_t done, uint64_t total, double bytes_per_second) {
  const int percent = total == 0 ? 100 : static_cast<int>(100.0 * done / total);
  std::string text = fmt::format("{:3}% of {}", percent, format_bytes(total));
  if (bytes_per_second >= 1) {
    const auto seconds = static_cast<uint64_t>((total - done) / bytes_per_second);
    text += fmt::format(", {:.1f} MB/s, {}:{:02} left", bytes_per_second / 1e6, seconds / 60,
                        seconds % 60);
  }
  return text;
}

}  // namespace

std::string format_bytes(uint64_t bytes) {
  if (bytes < 1'000) return fmt::format("{} B", bytes);
  if (bytes < 1'000'000) return fmt::format("{:.1f} kB", bytes / 1e3);
  if (bytes < 1'000'000'000) return fmt::format("{:.1f} MB", bytes / 1e6);
  return fmt::format("{:.1f} GB", bytes / 1e9);
}

std::string progress_line(uint64_t done, uint64_t total, double bytes_per_second, size_t columns) {
  constexpr size_t kBarCells = 30;
  const std::string figures = progress_figures(done, total, bytes_per_second);
  const size_t filled =
      total == 0 ? kBarCells : static_cast<size_t>(1.0 * kBarCells * done / total);
  const std::string line = fmt::format("[{:{}}] {}", std::string(filled, '#'), kBarCells, figures);
  // A line that wraps cannot be redrawn.
  return line.size() < columns ? line : figures.substr(0, columns - 1);
}

Progress::Progress(uint64_t done, uint64_t total)
    : first_(done), total_(total), shown_(done), terminal_(StatusLine::available()) {}

void Progress::update(uint64_t done) {
  constexpr std::chrono::milliseconds kRedrawInterval{100};
  constexpr std::chrono::seconds kMinLineInterval{2};
  const Clock::time_point now = Clock::now();
  const bool due = terminal_ ? !line_.drawn() || now - shown_at_ >= kRedrawInterval
                             : done - shown_ >= total_ / 4 && now - shown_at_ >= kMinLineInterval;
  if (!due) return;
  const std::chrono::duration<double> elapsed = now - started_;
  const double speed = elapsed < kRedrawInterval ? 0 : (done - first_) / elapsed.count();
  if (terminal_) {
    line_.draw(progress_line(done, total_, speed, StatusLine::columns()));
  } else {
    log::info("{}", progress_figures(done, total_, speed));
  }
  shown_ = done;
  shown_at_ = now;
}

}  // namespace hearth::hub
