#pragma once

#include <memory>

#include "common/link/cold_server.h"

namespace hearth {

// Stands between the gateway and its CPU workers, which are then reached over gRPC. Thread-safe.
class ColdInterceptor {
 public:
  virtual ~ColdInterceptor() = default;

  // If not, they are not loaded, and it must answer by itself.
  virtual bool needs_workers() const = 0;

  // What gets that worker's commands in its place. It may borrow `backend` and the interceptor.
  virtual std::unique_ptr<ColdBackend> wrap(size_t worker, ColdBackend& backend) = 0;
};

}  // namespace hearth
