#pragma once

#include <cstddef>
#include <thread>

namespace hearth {

// While it lives, shows on a terminal how much of a model the workers have read.
class LoadProgress {
 public:
  explicit LoadProgress(size_t model_bytes);

 private:
  std::jthread thread_;
};

}  // namespace hearth
