#pragma once

#include <cstddef>
#include <memory>

#include "common/base/function_ref.h"

namespace hearth {

// Runs numbered tasks on TBB threads. One caller at a time, and no nesting.
class ThreadPool {
 public:
  // `slot` is below threads(), and no two tasks that run at once share it.
  using Task = FunctionRef<void(size_t index, size_t slot)>;

  static constexpr size_t kMaxThreads = 1024;

  explicit ThreadPool(size_t threads);
  ~ThreadPool();

  size_t threads() const { return threads_; }

  // Runs tasks 0 to count - 1, claimed in order by whichever thread is free, the caller's among
  // them. Nothing promises concurrency, so a task may wait only for earlier ones. Rethrows an
  // error.
  void run(size_t count, Task task);

  // While it lives, the threads spin between calls of run(). TBB's fall asleep within 200 µs, and
  // then take longer to wake than a layer's experts take to compute.
  class Awake {
   public:
    explicit Awake(ThreadPool& pool);
    Awake(const Awake&) = delete;
    Awake& operator=(const Awake&) = delete;
    ~Awake();

   private:
    ThreadPool& pool_;
  };

  // While it lives, run() calls `beat` on the caller's thread after each task that ran there.
  // That is how a long command shows that it has not stalled.
  class Heartbeat {
   public:
    Heartbeat(ThreadPool& pool, FunctionRef<void()> beat) : pool_(pool), beat_(beat) {
      pool_.heartbeat_ = &beat_;
    }
    Heartbeat(const Heartbeat&) = delete;
    Heartbeat& operator=(const Heartbeat&) = delete;
    ~Heartbeat() { pool_.heartbeat_ = nullptr; }

   private:
    ThreadPool& pool_;
    FunctionRef<void()> beat_;
  };

 private:
  struct Arena;
  class Crew;

  void gather_crew();
  void run_on_crew(size_t count, Task task);

  size_t threads_;
  std::unique_ptr<Arena> arena_;
  std::shared_ptr<Crew> crew_;  // Its members may outlive the pool by a moment.
  const FunctionRef<void()>* heartbeat_ = nullptr;
};

}  // namespace hearth
