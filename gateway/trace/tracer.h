#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <string>
#include <string_view>

namespace hearth {

// Passes the events of traced steps to whoever is capturing them. With no capture, no step is
// traced. Thread-safe.
class Tracer {
 public:
  // A trace in Chrome's JSON format, of the steps that begin and end while it lives. Its text is
  // what take() returns, in order, and last what finish() does. Borrows the tracer.
  class Capture {
   public:
    explicit Capture(Tracer& tracer);
    Capture(const Capture&) = delete;
    Capture& operator=(const Capture&) = delete;
    ~Capture();

    // These throw kExhausted if more than kMaxUnreadBytes had piled up.
    std::string take();
    std::string finish();

   private:
    friend class Tracer;

    Tracer& tracer_;
    std::string unread_;  // The tracer's mutex guards these.
    bool has_events_ = false;
    bool overflowed_ = false;
  };

  static constexpr size_t kMaxUnreadBytes = size_t{64} << 20;

  bool wanted() const { return wanted_; }

  // Both are JSON objects, each after a comma. A capture gets `names` once, before its first
  // events.
  void add(std::string_view names, std::string_view events);

 private:
  std::mutex mutex_;
  std::list<Capture*> captures_;
  std::atomic<bool> wanted_ = false;
};

}  // namespace hearth
