#include "gateway/api/request_memory.h"

#include <utility>

#include "common/base/error.h"
#include "common/base/size_text.h"

namespace hearth {

void RequestMemory::Share::grow_to(size_t bytes) {
  if (bytes <= kSmallBytes) return;
  const size_t more = bytes - std::exchange(bytes_, bytes);
  const size_t total = whole_.bytes_ += more;
  if (total <= kMaxBytes) return;
  fail(ErrorCode::kExhausted, "the server is already receiving {} of requests; try again later",
       size_text(kMaxBytes));
}

}  // namespace hearth
