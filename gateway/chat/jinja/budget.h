#pragma once

#include <cstddef>

#include "common/base/error.h"

// Templates come with downloaded files, so none may take unbounded time, memory or stack.
namespace hearth::jinja {

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
inline constexpr size_t kMaxTextBytes = size_t{32} << 20;  // Any string, and so the output.
inline constexpr size_t kMaxItems = size_t{1} << 20;
inline constexpr size_t kMaxValueDepth = 100;
inline constexpr size_t kMaxNesting = 100;           // Of brackets and blocks in the source.
inline constexpr size_t kMaxExpressionHeight = 400;  // Each term of a + b + c counts.
inline constexpr size_t kMaxRenderDepth = 1000;
inline constexpr size_t kMaxSteps = size_t{1} << 24;

// The work left to one rendering. A step is one operation or 32 bytes of new data, so that the
// count bounds both time and memory. Not thread-safe.
class Budget {
 public:
  explicit Budget(size_t steps = kMaxSteps) : limit_(steps), left_(steps) {}

  void spend(size_t steps) {
    if (steps > left_) bad_input("it takes more than {} steps", limit_);
    left_ -= steps;
  }
  void copy(size_t bytes) { spend(1 + bytes / 32); }
  void scan(size_t bytes) { spend(1 + bytes / 8); }  // Character by character.

 private:
  size_t limit_;
  size_t left_;
};

// Counts one level of recursion while it lives.
class Descent {
 public:
  Descent(size_t& depth, size_t limit) : depth_(depth) {
    if (depth_ == limit) bad_input("it nests deeper than {} levels", limit);
    ++depth_;
  }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { --depth_; }

 private:
  size_t& depth_;
};

}  // namespace hearth::jinja
