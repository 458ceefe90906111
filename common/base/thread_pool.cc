#include "common/base/thread_pool.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <utility>
#include <vector>

#include "common/base/clock.h"
#include "common/base/spin.h"

namespace hearth {

struct ThreadPool::Arena {
  explicit Arena(size_t threads)
      : limit(tbb::global_control::max_allowed_parallelism, threads),
        arena(static_cast<int>(threads)) {}

  tbb::global_control limit;  // Without it TBB stops at the number of CPUs that it sees.
  tbb::task_arena arena;
};

// TBB threads that stay in one long task each, and take the pool's tasks from a counter. The caller
// waits only for tasks that were claimed, so a member that is late or absent holds nobody up.
class ThreadPool::Crew {
 public:
  explicit Crew(size_t threads) : present(threads) {}

  void post(size_t count, const Task& task) {
    task_ = &task;
    count_ = count;
    unfinished_ = count;
    unclaimed_ = static_cast<int64_t>(count);
  }

  // False if there was no task to claim. A claim keeps the job alive, so the job is read after it.
  bool work(size_t slot) {
    const int64_t left = unclaimed_ > 0 ? unclaimed_.fetch_sub(1) : 0;
    if (left <= 0) return false;
    guard([&] { (*task_)(count_ - left, slot); });
    --unfinished_;
    return true;
  }

  // An error drops the tasks that nobody has claimed.
  void guard(FunctionRef<void()> body) {
    try {
      body();
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
      unfinished_ -= std::max<int64_t>(unclaimed_.exchange(0), 0);
    }
  }

  void finish() {
    spin_until([this] { return unfinished_ == 0; });
    if (failed_.exchange(false)) std::rethrow_exception(std::exchange(error_, nullptr));
  }

  // A member also leaves after a wait so long that waking again is nothing beside it.
  void serve(size_t slot) {
    constexpr auto kPatience = std::chrono::milliseconds(5);
    Stopwatch idle;
    const auto may_leave = [&] { return !wanted || idle.elapsed() > kPatience; };
    while (!may_leave()) {
      spin_until([&] { return unclaimed_ > 0 || may_leave(); });
      if (work(slot)) idle.restart();
    }
    present[slot] = false;
  }

  std::atomic<bool> wanted = false;
  std::vector<std::atomic<bool>> present;  // By slot.

 private:
  alignas(64) std::atomic<int64_t> unclaimed_ = 0;
  const Task* task_ = nullptr;
  size_t count_ = 0;
  alignas(64) std::atomic<size_t> unfinished_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
};

ThreadPool::Awake::Awake(ThreadPool& pool) : pool_(pool) {
  pool_.crew_->wanted = true;
  pool_.gather_crew();
}

ThreadPool::Awake::~Awake() { pool_.crew_->wanted = false; }

ThreadPool::ThreadPool(size_t threads)
    : threads_(std::max<size_t>(threads, 1)),
      arena_(threads_ > 1 ? std::make_unique<Arena>(threads_) : nullptr),
      crew_(std::make_shared<Crew>(threads_)) {}

ThreadPool::~ThreadPool() = default;

void ThreadPool::gather_crew() {
  for (size_t slot = 1; slot < threads_; ++slot) {
    if (crew_->present[slot]) continue;
    crew_->present[slot] = true;
    arena_->arena.enqueue([crew = crew_, slot] { crew->serve(slot); });
  }
}

void ThreadPool::run_on_crew(size_t count, Task task) {
  gather_crew();
  crew_->post(count, task);
  while (crew_->work(0)) {
    if (heartbeat_ != nullptr) crew_->guard(*heartbeat_);
  }
  crew_->finish();
}

void ThreadPool::run(size_t count, Task task) {
  if (crew_->wanted && count > 1) return run_on_crew(count, task);
  std::atomic<size_t> next = 0;
  const auto claim_tasks = [&](size_t slot) {
    try {
      for (size_t index = next++; index < count; index = next++) {
        task(index, slot);
        if (slot == 0 && heartbeat_ != nullptr) (*heartbeat_)();
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  const size_t slots = std::min(threads_, count);
  if (slots <= 1) return claim_tasks(0);
  arena_->arena.execute([&] {
    tbb::task_group group;
    for (size_t slot = 1; slot < slots; ++slot) group.run([&, slot] { claim_tasks(slot); });
    group.run_and_wait([&] { claim_tasks(0); });
  });
}

}  // namespace hearth
