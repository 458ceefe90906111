#pragma once

#include <memory>
#include <string>

#include "common/link/listen_address.h"
#include "gateway/api/service.h"

namespace hearth {

// The HTTP API, on threads of its own. It listens from the start, so that a port in
// use is an error before a long load. Borrows the service. Thread-safe.
class HttpServer {
 public:
  HttpServer(const ListenAddress& address, Service& service, size_t max_connections);
  ~HttpServer();  // Gives answers that are complete a moment to leave, and cancels the rest.

  int port() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hearth
