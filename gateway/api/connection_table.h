#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "common/link/acceptor.h"

namespace hearth {

// Limits the connections that gRPC holds. At the limit the one that has been idle longest makes
// way, and its client connects again when it needs to. Thread-safe.
class ConnectionTable {
 public:
  explicit ConnectionTable(size_t limit) : limit_(limit) {}

  // False if there is no room. Otherwise gRPC must get the socket, and may close it at any time.
  bool admit(int socket, const Peer& peer);

  // The peer's connection is not idle while the result lives. That must not outlive the table.
  std::shared_ptr<void> note_call(const Peer& peer);

 private:
  using Clock = std::chrono::steady_clock;

  struct Connection {
    int socket;
    ino_t inode;  // Tells it from a later socket with the same descriptor.
    Peer peer;
    Clock::time_point last_used;
    bool closing = false;
  };

  bool close_idlest();

  const size_t limit_;
  std::mutex mutex_;
  std::vector<Connection> connections_;
  std::map<Peer, size_t> calls_;
};

}  // namespace hearth
