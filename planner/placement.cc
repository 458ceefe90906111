#include "planner/placement.h"

#include <algorithm>

#include "common/kernels/layout.h"

namespace hearth {

std::vector<uint32_t> Placement::Layer::all() const {
  std::vector<uint32_t> neurons = hot;
  for (const std::vector<uint32_t>& list : cold)
    neurons.insert(neurons.end(), list.begin(), list.end());
  return neurons;
}

Placement::Layer place_layer(std::span<const uint32_t> order, size_t hot_neurons,
                             size_t cpu_workers) {
  Placement::Layer layer{.hot = {order.begin(), order.begin() + hot_neurons},
                         .cold = std::vector<std::vector<uint32_t>>(cpu_workers)};
  std::ranges::sort(layer.hot);
  std::vector<uint32_t> cold(order.begin() + hot_neurons, order.end());
  std::ranges::sort(cold);
  size_t worker = 0;
  for (size_t i = 0; i < cold.size(); ++i) {
    if (i > 0 && cold[i] / kGroup != cold[i - 1] / kGroup) worker = i * cpu_workers / cold.size();
    layer.cold[worker].push_back(cold[i]);
  }
  return layer;
}

}  // namespace hearth
