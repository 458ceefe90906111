#pragma once

#include <atomic>
#include <cstddef>

namespace hearth {

// Bounds the memory that large requests take together until they are encoded. Thread-safe.
class RequestMemory {
 public:
  static constexpr size_t kSmallBytes = size_t{64} << 10;  // Such a request is never refused.
  static constexpr size_t kMaxBytes = size_t{256} << 20;

  // One request's part of it, until its destruction. Borrows the whole. Not thread-safe.
  class Share {
   public:
    explicit Share(RequestMemory& whole) : whole_(whole) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { whole_.bytes_ -= bytes_; }

    // Throws kExhausted if there is no room.
    void grow_to(size_t bytes);

   private:
    RequestMemory& whole_;
    size_t bytes_ = 0;
  };

 private:
  std::atomic<size_t> bytes_ = 0;
};

}  // namespace hearth
