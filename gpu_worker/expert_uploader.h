#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "gpu_worker/device.h"

namespace hearth {

// Copies experts to a device on a thread of its own, each as soon as a CPU worker has lent it, so
// that no step waits for one. Borrows the device and what the uploads point at. Thread-safe.
class ExpertUploader {
 public:
  struct Upload {
    const Fence* lent;
    std::span<const std::byte> block;
    std::byte* target;
    Fence* landed;
  };

  explicit ExpertUploader(Device& device)
      : device_(device), thread_([this](const std::stop_token& stop) { serve(stop); }) {}

  void add(const Upload& upload);
  // Throws if an upload has failed.
  void check();
  // Waits for every upload, all of which must have been lent. Throws as check() does.
  void drain();
  // Lets the copy that is under way end, and starts no other.
  void stop() { thread_ = {}; }

 private:
  void serve(const std::stop_token& stop);

  Device& device_;
  std::mutex mutex_;  // Guards the next two.
  std::deque<Upload> uploads_;
  std::exception_ptr error_;
  std::condition_variable_any changed_;
  std::jthread thread_;
};

}  // namespace hearth
