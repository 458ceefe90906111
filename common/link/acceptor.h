#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include <sys/socket.h>

#include "common/base/file.h"
#include "common/link/listen_address.h"

namespace hearth {

// A client's end of a connection. Over a Unix socket it is empty. A plain value.
struct Peer {
  std::string host;
  uint16_t port = 0;

  auto operator<=>(const Peer&) const = default;
};

// Listens on an address, and hands over each connection from a thread of its own. It outlasts a
// shortage of descriptors, at which gRPC's own listener stops for good, and its sockets are closed
// on exec, unlike Asio's, which a restarted worker would hold open.
class Acceptor {
 public:
  // The socket does not block.
  using Handler = std::function<void(Descriptor socket, const Peer& peer)>;

  // With `both_families`, the wildcard of either IPv4 or IPv6 stands for both.
  Acceptor(const ListenAddress& address, bool both_families);
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor();

  int port() const { return port_; }

  // Call once. The handler must be quick.
  void start(Handler handler);
  // Closes the port. The handler is not called after this returns.
  void stop();

 private:
  void listen_on_host(const std::string& host, bool only_own_family);
  void listen_on_path();
  int listen_on(const sockaddr& address, size_t size, bool only_own_family);
  void run(const std::stop_token& stop, const Handler& handler) const;

  const ListenAddress address_;
  std::vector<Descriptor> listeners_;
  uint16_t port_ = 0;
  std::jthread thread_;
};

}  // namespace hearth
