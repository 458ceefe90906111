#include "common/memory/work_shape.h"

namespace hearth {
namespace {

void widen(WorkShape& shape, const AttentionSpec& attention) {
  shape.width = std::max(shape.width, attention.shape.query_width());
  shape.head_width = std::max(shape.head_width, attention.shape.head_width);
}

void widen(WorkShape& shape, const FfnSpec& ffn) {
  shape.neurons = std::max(shape.neurons, ffn.neurons());
}

}  // namespace

WorkShape WorkShape::of(const Model& model, size_t tokens) {
  WorkShape shape{.tokens = tokens, .width = std::max(model.width, model.embedding.columns)};
  const auto widen_for = [&](const auto& part) { widen(shape, part); };
  for (const LayerSpec& layer : model.layers) {
    std::visit(widen_for, layer.mixer);
    std::visit(widen_for, layer.feed_forward);
    shape.width = std::max(shape.width, layer.reduce.rows);
  }
  return shape;
}

}  // namespace hearth
