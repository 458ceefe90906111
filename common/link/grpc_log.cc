#include "common/link/grpc_log.h"

#include <grpc/support/log.h>
#if __has_include(<grpcpp/version_info.h>)
#include <grpcpp/version_info.h>
#endif

#include <atomic>

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/log.h"

namespace hearth {

void route_grpc_log() {
#if !defined(GRPC_CPP_VERSION_MINOR) || GRPC_CPP_VERSION_MINOR < 65  // Later ones log with Abseil.
  gpr_set_log_function([](gpr_log_func_args* line) {
    // A stranger can cause errors, as with a failed handshake, and must not fill the log with them.
    constexpr uint64_t kPauseNs = 1'000'000'000;
    static std::atomic<uint64_t> quiet_until = 0;
    const bool shown = line->severity == GPR_LOG_SEVERITY_ERROR && monotonic_ns() >= quiet_until;
    if (shown) quiet_until = monotonic_ns() + kPauseNs;
    log::write(shown ? log::Level::kWarn : log::Level::kDebug, "gRPC: " + printable(line->message));
  });
#endif
}

}  // namespace hearth
