#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "common/base/clock.h"
#include "gateway/trace/tracer.h"

namespace hearth {

// A trace of a running server, read in pieces as it grows. Destroying it ends the capture. Borrows
// the tracer. Not thread-safe.
class LiveTrace {
 public:
  static constexpr double kDefaultSeconds = 5;
  static constexpr double kMaxSeconds = 60;
  static constexpr size_t kMaxAtOnce = 2;
  static constexpr size_t kPieceBytes = size_t{256} << 10;
  static constexpr std::chrono::milliseconds kPollInterval{50};

  // It ends after `seconds`, or as soon as `interrupted`. It holds `ticket` while it lives.
  LiveTrace(Tracer& tracer, double seconds, std::function<bool()> interrupted,
            std::shared_ptr<void> ticket);

  // The next whole characters, perhaps none. Never waits. Throws as Tracer::Capture does.
  std::string next();
  bool finished() const { return !capture_ && given_ == text_.size(); }

 private:
  const std::shared_ptr<void> ticket_;
  const double seconds_;
  const std::function<bool()> interrupted_;
  const Stopwatch age_;
  std::optional<Tracer::Capture> capture_;
  std::string text_;
  size_t given_ = 0;  // Of text_.
};

}  // namespace hearth
