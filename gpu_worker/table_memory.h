#pragma once

#include "common/memory/buffer_table.h"
#include "gpu_worker/device.h"

namespace hearth {

// Allocates the rows of a buffer table on a device, each at most once. Asking for what the table
// lacks is an internal error, so the planner cannot have overlooked a buffer. It borrows the
// device, which owns what is allocated. Not thread-safe.
class TableMemory final : public WeightMemory {
 public:
  TableMemory(Device& device, BufferTable table) : device_(device), left_(std::move(table)) {}

  // Zeroed.
  std::byte* allocate(BufferId id);

  // Takes the smallest row of weights that has room.
  const std::byte* place(size_t bytes, FunctionRef<void(std::span<std::byte>)> fill) override;

 private:
  Device& device_;
  BufferTable left_;
};

}  // namespace hearth
