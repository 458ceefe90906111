#include "gpu_worker/expert_uploader.h"

namespace hearth {

void ExpertUploader::add(const Upload& upload) {
  const std::lock_guard lock(mutex_);
  uploads_.push_back(upload);
  changed_.notify_all();
}

void ExpertUploader::check() {
  const std::lock_guard lock(mutex_);
  if (error_) std::rethrow_exception(error_);
}

void ExpertUploader::drain() {
  {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return uploads_.empty(); });
  }
  check();
}

void ExpertUploader::serve(const std::stop_token& stop) {
  constexpr auto kLookForStop = std::chrono::milliseconds(100);
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !uploads_.empty(); })) {
    const Upload upload = uploads_.front();
    lock.unlock();
    while (!stop.stop_requested() && !upload.lent->word.sleep_while(0, kLookForStop)) {
    }
    if (stop.stop_requested()) return;
    std::exception_ptr error;
    try {
      device_.fill(upload.block, upload.target);
      upload.landed->signal();
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    lock.lock();
    if (!error_) error_ = error;
    uploads_.pop_front();
    changed_.notify_all();
  }
}

}  // namespace hearth
