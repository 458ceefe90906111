#pragma once

namespace hearth {

// Sends gRPC's errors to the log as warnings, and its other messages to the debug log.
void route_grpc_log();

}  // namespace hearth
