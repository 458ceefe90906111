#pragma once

#include <sanitizer/asan_interface.h>

#include <cstddef>

#include "common/base/error.h"
#include "common/memory/work_shape.h"
#include "gpu_worker/cuda/handles.h"

namespace hearth::cuda {

// A device's one allocation of VRAM, handed out front to back and freed all at once. Under the
// simulator, AddressSanitizer watches the gaps. Not thread-safe.
class Arena {
 public:
  explicit Arena(size_t bytes) : memory_(allocate_device(bytes)), size_(bytes) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() { ASAN_UNPOISON_MEMORY_REGION(memory_.get(), used_); }

  std::byte* take(size_t bytes) {
    const size_t taken = vram_allocation(bytes);
    if (taken > size_ - used_) {
      fail(ErrorCode::kExhausted,
           "{} more bytes do not fit in the VRAM budget of {}, with {} in use", taken, size_,
           used_);
    }
    std::byte* address = memory_.get() + std::exchange(used_, used_ + taken);
    ASAN_POISON_MEMORY_REGION(address + bytes, taken - bytes);
    return address;
  }

  size_t used() const { return used_; }

 private:
  DeviceBytes memory_;
  size_t size_;
  size_t used_ = 0;
};

// VRAM for one operation's intermediate values. The next operation may reuse it, since a stream
// runs in order, so each carves up its own copy of this view.
class Scratch {
 public:
  Scratch(std::byte* address, size_t bytes) : next_(address), left_(bytes) {}

  template <typename T>
  T* take(size_t count) {
    const size_t bytes = round_up(count * sizeof(T), kVramAlignment);
    if (bytes > left_)
      fail(ErrorCode::kInternal, "an operation is too large for the GPU's scratch");
    left_ -= bytes;
    return reinterpret_cast<T*>(std::exchange(next_, next_ + bytes));
  }

  // How many items fit, in up to eight more calls to take(). At least 1, so that take() reports it.
  size_t room_for(size_t item_bytes) const {
    return std::max<size_t>(1, (left_ - std::min(left_, 8 * kVramAlignment)) / item_bytes);
  }

 private:
  std::byte* next_;
  size_t left_;
};

}  // namespace hearth::cuda
