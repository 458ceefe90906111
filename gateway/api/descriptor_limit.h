#pragma once

#include <cstddef>

namespace hearth {

// Connections of each port beyond its limit: to be told of that, or on their way out.
inline constexpr size_t kSpareConnections = 64;

// How many of `wanted` connections each of `ports` can have. It raises this process's limit on
// descriptors, whose usual 1,024 would leave none to restart a worker with.
size_t room_for_connections(size_t wanted, size_t ports);

}  // namespace hearth
