#include "gateway/tools/work_progress.h"

#include <algorithm>

#include "common/base/log.h"

namespace hearth {

void WorkProgress::begin(std::string stage) {
  stage_ = std::move(stage);
  line_.erase();
  log::info("{}", text());
  since_shown_.restart();
}

void WorkProgress::advance(double work) {
  done_ += work;
  const bool terminal = StatusLine::available();
  if (since_shown_.seconds() < (terminal ? 0.2 : 20)) return;
  terminal ? line_.draw(text()) : log::info("{}", text());
  since_shown_.restart();
}

std::string WorkProgress::text() const {
  if (done_ <= 0) return stage_;
  const double total = std::max(total_, 1.01 * done_);
  const auto left = static_cast<long>(since_start_.seconds() * (total - done_) / done_) + 1;
  return fmt::format("{}: {:.0f}% done, about {}:{:02} left", stage_, 100 * done_ / total,
                     left / 60, left % 60);
}

}  // namespace hearth
