#pragma once

#include <memory>
#include <string>

#include "common/link/listen_address.h"
#include "gateway/api/service.h"

namespace hearth {

// hearth.v1.Inference, with health and reflection. It listens from the start, so that a port in
// use is an error before a long load. Borrows the service. Thread-safe.
class GrpcServer {
 public:
  GrpcServer(const ListenAddress& address, Service& service, size_t max_connections);
  ~GrpcServer();  // Gives answers that are complete a moment to leave, and cancels the rest.

  int port() const;

  // Tells those who watch its health if Service::ready() has changed.
  void refresh_health();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hearth
