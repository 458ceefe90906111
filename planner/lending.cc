#include "planner/lending.h"

#include <algorithm>

#include "common/neurons/piece.h"

namespace hearth {
namespace {

// Enough groups for a matrix product to run near its peak, and at least four pieces to a layer,
// so that uploads hide behind the compute.
size_t groups_per_piece(const FfnSpec& ffn) {
  constexpr size_t kMaxGroups = 32;
  return std::clamp<size_t>(ffn.neurons() / kGroup / 4, 1, kMaxGroups);
}

}  // namespace

size_t piece_bytes(const Model& model) {
  size_t bytes = 0;
  for (const DenseLayer& layer : dense_layers(model)) {
    const size_t groups = groups_per_piece(layer.ffn);
    bytes = std::max(bytes, PieceLayout(layer.ffn, groups * kGroup, groups).bytes());
  }
  return bytes;
}

std::vector<Piece> cut_pieces(const Model& model, const Placement& placement, size_t first_layer,
                              const std::vector<bool>& lend) {
  std::vector<Piece> pieces;
  for (const auto& [index, ffn] : dense_layers(model)) {
    if (index < first_layer) continue;
    const auto layer = static_cast<uint32_t>(index);
    const size_t step = groups_per_piece(ffn);
    for (size_t worker = 0; worker < lend.size(); ++worker) {
      if (!lend[worker]) continue;
      const std::vector<uint32_t>& neurons = placement.layers[layer].cold[worker];
      uint32_t group = 0;
      for (size_t i = 0; i < neurons.size(); ++i) {
        if (i == 0 || neurons[i] / kGroup != neurons[i - 1] / kGroup) {
          if (group % step == 0)
            pieces.push_back(
                {layer, static_cast<uint16_t>(worker), group, 0, 0, static_cast<uint32_t>(i)});
          ++pieces.back().groups;
          ++group;
        }
        ++pieces.back().neurons;
      }
    }
  }
  return pieces;
}

}  // namespace hearth
