#include "gateway/trace/tracer.h"

#include <utility>

#include "common/base/error.h"

namespace hearth {

Tracer::Capture::Capture(Tracer& tracer) : tracer_(tracer), unread_(R"({"traceEvents":[)") {
  const std::lock_guard lock(tracer_.mutex_);
  tracer_.captures_.push_back(this);
  tracer_.wanted_ = true;
}

Tracer::Capture::~Capture() {
  const std::lock_guard lock(tracer_.mutex_);
  tracer_.captures_.remove(this);
  tracer_.wanted_ = !tracer_.captures_.empty();
}

std::string Tracer::Capture::take() {
  const std::lock_guard lock(tracer_.mutex_);
  if (overflowed_) {
    fail(ErrorCode::kExhausted, "the trace grew faster than it was read, by more than {} MiB",
         kMaxUnreadBytes >> 20);
  }
  return std::exchange(unread_, {});
}

std::string Tracer::Capture::finish() { return take() + "\n]}\n"; }

void Tracer::add(std::string_view names, std::string_view events) {
  const std::lock_guard lock(mutex_);
  for (Capture* capture : captures_) {
    capture->overflowed_ |= capture->unread_.size() > kMaxUnreadBytes;
    if (capture->overflowed_) continue;
    if (!std::exchange(capture->has_events_, true)) capture->unread_ += names.substr(1);
    capture->unread_ += events;
  }
}

}  // namespace hearth
