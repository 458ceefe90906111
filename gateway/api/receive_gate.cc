#include "gateway/api/receive_gate.h"

#include <algorithm>
#include <memory>

#include "common/base/error.h"

namespace hearth {
namespace {

constexpr size_t kMaxReceiving = 8;
constexpr std::chrono::seconds kGrace(2);

}  // namespace

ReceiveGate::ReceiveGate(std::chrono::duration<double> patience)
    : patience_(std::chrono::duration_cast<Clock::duration>(patience) + kGrace) {}

bool ReceiveGate::pass(FunctionRef<bool()> receive, FunctionRef<void()> interrupt) {
  std::unique_lock lock(mutex_);
  const auto call = waiting_.insert(waiting_.begin(), {interrupt});
  const bool admitted = await_turn(call, lock);
  changed_.notify_all();
  if (!admitted) {
    waiting_.erase(call);
    fail(ErrorCode::kExhausted, "the server is receiving too many requests; try again later");
  }
  call->due = Clock::now() + kGrace;
  receiving_.splice(receiving_.end(), waiting_, call);
  lock.unlock();
  const auto leave = [&](ReceiveGate* /*self*/) {
    const std::lock_guard again(mutex_);
    receiving_.erase(call);
    changed_.notify_all();
  };
  const std::unique_ptr<ReceiveGate, decltype(leave)> at_exit(this, leave);
  return receive();
}

bool ReceiveGate::await_turn(std::list<Call>::iterator call, std::unique_lock<std::mutex>& lock) {
  const Clock::time_point deadline = Clock::now() + patience_;
  while (call != waiting_.begin() || receiving_.size() == kMaxReceiving) {
    if (Clock::now() >= deadline) return false;
    Clock::time_point wake = deadline;
    if (call == waiting_.begin()) {
      Call& earliest = receiving_.front();
      if (earliest.due <= Clock::now()) {
        earliest.interrupt();
        earliest.due = Clock::time_point::max();
      }
      wake = std::min(wake, earliest.due);
    }
    changed_.wait_until(lock, wake);
  }
  return true;
}

}  // namespace hearth
