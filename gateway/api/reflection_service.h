#pragma once

#include <memory>

namespace grpc {
class Service;
}

namespace hearth {

// grpc.reflection.v1, for the services of the public port. Thread-safe.
std::unique_ptr<grpc::Service> make_reflection_service();

}  // namespace hearth
