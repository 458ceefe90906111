#include "gateway/hub/backoff.h"

#include <algorithm>
#include <optional>
#include <thread>

#include "common/base/error.h"
#include "common/base/log.h"
#include "gateway/hub/names.h"

namespace hearth::hub {
namespace {

constexpr int kTooManyRequests = 429;
constexpr uint64_t kMaxSeconds = 86'400;  // It only keeps the arithmetic in range.

// In `"api";r=0;t=55`, the parameter t is 55.
std::optional<uint64_t> limit_parameter(std::string_view limit, std::string_view name) {
  for (const std::string_view parameter : split(limit, ";")) {
    const std::vector<std::string_view> sides = split(parameter, "= \t");
    if (sides.size() == 2 && sides[0] == name) return parse_count(sides[1]);
  }
  return std::nullopt;
}

}  // namespace

std::chrono::seconds requested_wait(const HttpResponse& response) {
  uint64_t seconds = parse_count(response.header("retry-after")).value_or(0);
  // Every answer lists the limits. Only one that is used up can be the reason for a 429.
  const std::string limits =
      response.status == kTooManyRequests ? response.header("ratelimit") : "";
  for (const std::string_view limit : split(limits, ",")) {
    const std::optional<uint64_t> reset = limit_parameter(limit, "t");
    if (!reset || limit_parameter(limit, "r") != uint64_t{0}) continue;
    seconds = std::max(seconds, std::min(*reset, kMaxSeconds) + 1);  // It may be rounded down.
  }
  return std::chrono::seconds(std::min(seconds, kMaxSeconds));
}

Backoff::Backoff(const HubOptions& options, std::string subject, int retries)
    : options_(options), subject_(std::move(subject)), retries_(retries) {}

void Backoff::after_failure(const HttpResponse& response) {
  const std::string reason = fmt::format(
      "{} from {}: {}{}", subject_, response.url.origin,
      response.failure.empty() ? fmt::format("HTTP {}", response.status) : response.failure,
      response.explanation());
  if (failures_ >= retries_) {
    fail(ErrorCode::kUnavailable, "cannot get {}; {}", reason,
         response.status == kTooManyRequests
             ? "its rate limit is used up, so try again later; a valid HF_TOKEN has a higher one"
             : "check the network and try again");
  }
  constexpr int kMaxDoublings = 20;
  const std::chrono::milliseconds asked = requested_wait(response);
  const auto doubled = options_.retry_delay * (1 << std::min(failures_++, kMaxDoublings));
  const auto delay = std::min(std::max(asked, doubled), options_.longest_retry_delay);
  log::info("retrying in {:.1f} s: {}", delay.count() / 1e3, reason);
  std::this_thread::sleep_for(delay);
}

}  // namespace hearth::hub
