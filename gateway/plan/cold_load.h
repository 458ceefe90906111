#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "common/model/profile.h"

namespace hearth {

// What one CPU worker is asked to load. A plain value.
struct ColdLoad {
  struct Layer {
    FfnSpec ffn;
    std::vector<uint32_t> neurons;  // The model's numbers, ascending.
    Thresholding thresholding;      // For these neurons alone. Empty if no token selects by it.
  };

  std::vector<Layer> layers;
  size_t threads = 1;
  size_t max_tokens = 1;  // In one command.
  bool drop_file_cache = false;
};

}  // namespace hearth
