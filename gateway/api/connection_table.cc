#include "gateway/api/connection_table.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>

#include "gateway/api/descriptor_limit.h"

namespace hearth {
namespace {

// 0 for anything but an open socket.
ino_t inode_of(int socket) {
  struct stat status {};
  return fstat(socket, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

}  // namespace

bool ConnectionTable::admit(int socket, const Peer& peer) {
  // The other half of the spare ones is for connections that gRPC has yet to close.
  const size_t max_open = limit_ + kSpareConnections / 2;
  const std::lock_guard lock(mutex_);
  if (connections_.size() >= max_open) {
    // gRPC does not tell when it closes one.
    std::erase_if(connections_,
                  [](const Connection& each) { return inode_of(each.socket) != each.inode; });
    if (connections_.size() >= limit_ + kSpareConnections) return false;
    const size_t open = std::ranges::count(connections_, false, &Connection::closing);
    if (open >= max_open && !close_idlest()) return false;
  }
  connections_.push_back({socket, inode_of(socket), peer, Clock::now()});
  return true;
}

bool ConnectionTable::close_idlest() {
  Connection* idlest = nullptr;
  for (Connection& each : connections_) {
    if (each.closing || calls_.contains(each.peer)) continue;
    if (idlest == nullptr || each.last_used < idlest->last_used) idlest = &each;
  }
  if (idlest == nullptr) return false;
  // A copy cannot become another socket between the check and the shutdown.
  const Descriptor copy(fcntl(idlest->socket, F_DUPFD_CLOEXEC, 0));
  if (inode_of(copy.get()) == idlest->inode) shutdown(copy.get(), SHUT_RDWR);
  idlest->closing = copy.valid();
  return true;
}

std::shared_ptr<void> ConnectionTable::note_call(const Peer& peer) {
  {
    const std::lock_guard lock(mutex_);
    ++calls_[peer];
  }
  return {this, [this, peer](void* /*self*/) {
            const std::lock_guard lock(mutex_);
            if (--calls_[peer] == 0) calls_.erase(peer);
            for (Connection& each : connections_) {
              if (each.peer == peer) each.last_used = Clock::now();
            }
          }};
}

}  // namespace hearth
