#include "gpu_worker/checkpoint_pool.h"

#include "common/base/error.h"

namespace hearth {

CheckpointPool::CheckpointPool(std::vector<Part> parts, size_t count)
    : parts_(std::move(parts)), count_(count) {
  for (const Part& part : parts_) bytes_ += part.bytes;
  memory_.emplace(count * bytes_);
}

std::span<std::byte> CheckpointPool::checkpoint(uint32_t number) const {
  if (number >= count_)
    fail(ErrorCode::kInternal, "a step names checkpoint {} of {}", number, count_);
  return {memory_->data() + number * bytes_, bytes_};
}

void CheckpointPool::restore(std::span<const SliceEntry> slices) const {
  for (const SliceEntry& slice : slices) {
    if (slice.restore == kNoCheckpoint) continue;
    std::span<const std::byte> rest = checkpoint(slice.restore);
    for (const auto& [device, slots, bytes] : parts_) {
      device->upload(rest.first(bytes), slots + slice.slot * bytes);
      rest = rest.subspan(bytes);
    }
  }
}

void CheckpointPool::save(std::span<const SliceEntry> slices) const {
  for (const SliceEntry& slice : slices) {
    if (slice.save == kNoCheckpoint) continue;
    std::span<std::byte> rest = checkpoint(slice.save);
    for (const auto& [device, slots, bytes] : parts_) {
      device->download(slots + slice.slot * bytes, rest.first(bytes));
      rest = rest.subspan(bytes);
    }
    for (const Part& part : parts_) part.device->synchronize();
  }
}

}  // namespace hearth
