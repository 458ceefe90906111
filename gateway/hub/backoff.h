#pragma once

#include <chrono>
#include <string>

#include "gateway/hub/http.h"
#include "gateway/hub/hub.h"

namespace hearth::hub {

// The wait that a response's RateLimit or Retry-After asks for, or zero.
std::chrono::seconds requested_wait(const HttpResponse& response);

// Counts failed attempts at one thing, and waits between them. Not thread-safe. Borrows `options`.
class Backoff {
 public:
  Backoff(const HubOptions& options, std::string subject, int retries);

  // Waits before the next attempt, or throws kUnavailable if there is to be none.
  void after_failure(const HttpResponse& response);
  void reset() { failures_ = 0; }

 private:
  const HubOptions& options_;
  std::string subject_;
  int retries_;
  int failures_ = 0;
};

}  // namespace hearth::hub
