#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <list>
#include <mutex>

#include "common/base/function_ref.h"

namespace hearth {

// gRPC tells a message's size only once it holds all of it. So this bounds their memory by letting
// few be received at a time; flow control keeps the others with their clients. Thread-safe.
class ReceiveGate {
 public:
  // A call waits for its turn as long as `patience`.
  explicit ReceiveGate(std::chrono::duration<double> patience);

  // Runs `receive` when there is room, or throws kExhausted. If it takes long while others wait,
  // `interrupt` is called once meanwhile.
  bool pass(FunctionRef<bool()> receive, FunctionRef<void()> interrupt);

 private:
  using Clock = std::chrono::steady_clock;

  struct Call {
    FunctionRef<void()> interrupt;
    Clock::time_point due;  // When it must make way.
  };

  bool await_turn(std::list<Call>::iterator call, std::unique_lock<std::mutex>& lock);

  const Clock::duration patience_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Call> receiving_;  // The earliest first.
  // The latest comes first, so that no crowd of stalled calls can stand before a new one.
  std::list<Call> waiting_;
};

}  // namespace hearth
