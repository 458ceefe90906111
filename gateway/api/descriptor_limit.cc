#include "gateway/api/descriptor_limit.h"

#include <sys/resource.h>

#include <algorithm>

#include "common/base/log.h"

namespace hearth {

size_t room_for_connections(size_t wanted, size_t ports) {
  constexpr size_t kOtherDescriptors = 192;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return wanted;
  const size_t reserved = kOtherDescriptors + ports * kSpareConnections;
  const rlimit raised{std::clamp<rlim_t>(reserved + ports * wanted, limit.rlim_cur, limit.rlim_max),
                      limit.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  const size_t room = (std::max<size_t>(limit.rlim_cur, reserved + ports) - reserved) / ports;
  if (room < wanted)
    log::warn("each port takes only {} connections; for more, raise ulimit -n", room);
  return std::min(room, wanted);
}

}  // namespace hearth
