#pragma once

#include <optional>
#include <span>
#include <vector>

#include "common/base/buffer.h"
#include "common/link/step_table.h"
#include "gpu_worker/device.h"

namespace hearth {

// Copies of sequences' states, in RAM wherever the layers are. The gateway says which to make and
// to use. A checkpoint costs RAM only once it has been written. Borrows the devices. Not
// thread-safe.
class CheckpointPool {
 public:
  // One layer's part of every slot.
  struct Part {
    Device* device;
    std::byte* slots;
    size_t bytes;  // Of one.
  };

  CheckpointPool(std::vector<Part> parts, size_t count);

  // Queues the copies that go before a step's work.
  void restore(std::span<const SliceEntry> slices) const;
  // Makes those that follow it, and waits for them.
  void save(std::span<const SliceEntry> slices) const;

 private:
  std::span<std::byte> checkpoint(uint32_t number) const;

  std::vector<Part> parts_;
  size_t count_;
  size_t bytes_ = 0;  // Of one.
  std::optional<Buffer> memory_;
};

}  // namespace hearth
