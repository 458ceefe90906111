#pragma once

#include <cstdint>
#include <span>

#include "common/base/error.h"

namespace hearth {

// A constraint cannot go on. That says nothing about the model, and ends only its own request.
class ConstraintFailure : public Error {
 public:
  explicit ConstraintFailure(std::string_view message) : Error(ErrorCode::kBadInput, message) {}
};

// Says which tokens may come next in one answer. It sees only sampled tokens, so it never goes
// back. Its methods throw ConstraintFailure. Not thread-safe.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // Sets bit `id % 32` of word `id / 32` for each allowed token, and clears the others. Returns
  // false if the answer is whole, and nothing may follow.
  virtual bool allowed(std::span<uint32_t> bitmask) = 0;
  virtual void accept(int32_t token) = 0;
};

}  // namespace hearth
