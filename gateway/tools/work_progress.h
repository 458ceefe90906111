#pragma once

#include <string>

#include "common/base/clock.h"
#include "common/base/status_line.h"

namespace hearth {

// Shows a long job on stderr: a redrawn line on a terminal, and otherwise a log line now and then.
// Work is counted in any unit that is about proportional to time. Not thread-safe.
class WorkProgress {
 public:
  explicit WorkProgress(double total) : total_(total) {}

  void begin(std::string stage);
  void advance(double work);

  // For work that turns out not to be needed, or was done by an earlier run.
  void skip(double work) { total_ -= work; }

  double done() const { return done_; }

 private:
  std::string text() const;

  double total_;
  double done_ = 0;
  std::string stage_;
  Stopwatch since_start_;
  Stopwatch since_shown_;
  StatusLine line_;
};

}  // namespace hearth
