#include "gpu_worker/table_memory.h"

#include "common/base/error.h"

namespace hearth {

std::byte* TableMemory::allocate(BufferId id) {
  const BufferSpec& row = find_buffer(left_, id);
  std::byte* address = device_.allocate_bytes(row.bytes);
  left_.erase(left_.begin() + (&row - left_.data()));
  return address;
}

const std::byte* TableMemory::place(size_t bytes, FunctionRef<void(std::span<std::byte>)> fill) {
  auto best = left_.end();
  for (auto row = left_.begin(); row != left_.end(); ++row) {
    if (row->id != BufferId::kWeights || row->bytes < bytes) continue;
    if (best == left_.end() || row->bytes < best->bytes) best = row;
  }
  if (best == left_.end())
    fail(ErrorCode::kInternal, "the buffer table has no row for {} bytes of weights", bytes);
  const size_t row_bytes = best->bytes;
  left_.erase(best);
  return device_.place(row_bytes, [&](std::span<std::byte> out) { fill(out.first(bytes)); });
}

}  // namespace hearth
