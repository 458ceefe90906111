#include "gateway/cli/load_progress.h"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <mutex>

#include "common/base/clock.h"
#include "common/base/size_text.h"
#include "common/base/status_line.h"

namespace hearth {
namespace {

// The kernel's count serves for any worker, so the protocol needs no such message.
size_t bytes_read_by_children() {
  size_t total = 0;
  std::error_code ignored;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    std::ifstream children(thread.path() / "children");
    for (std::string child; children >> child;) {
      std::string label;
      size_t bytes = 0;
      std::ifstream("/proc/" + child + "/io") >> label >> bytes;
      total += bytes;
    }
  }
  return total;
}

void show_load(const std::stop_token& stop, size_t model_bytes) {
  StatusLine line;
  std::mutex mutex;
  std::condition_variable_any stopping;
  std::unique_lock lock(mutex);
  for (const Stopwatch watch; !stop.stop_requested();) {
    const size_t percent = std::min<size_t>(100 * bytes_read_by_children() / model_bytes, 99);
    // It ends in a space, since a warning may follow on the same line.
    line.draw(fmt::format("loading {}: {}%, {:.0f} s ", size_text(model_bytes), percent,
                          watch.seconds()));
    stopping.wait_for(lock, stop, std::chrono::milliseconds(200), [] { return false; });
  }
}

}  // namespace

LoadProgress::LoadProgress(size_t model_bytes) {
  if (StatusLine::available()) thread_ = std::jthread(show_load, std::max<size_t>(model_bytes, 1));
}

}  // namespace hearth
