#include "common/memory/state_size.h"

namespace hearth {
namespace {

StateSize mixer_state(const AttentionSpec& attention, StateFormat format) {
  const size_t page = kv_page_bytes(attention.shape, format.kv_type);
  if (format.rings && attention.window > 0)
    return {.per_slot = ring_pages(attention.window) * page};
  return {.per_page = page};
}

StateSize mixer_state(const DeltaNetSpec& spec, StateFormat /*format*/) {
  return {.per_slot = spec.shape.state_floats() * sizeof(float)};
}

}  // namespace

StateSize state_size(const LayerSpec& layer, StateFormat format) {
  return std::visit([&](const auto& mixer) { return mixer_state(mixer, format); }, layer.mixer);
}

StateSize state_size(const Model& model, StateFormat format) {
  StateSize total;
  for (const LayerSpec& layer : model.layers) {
    const auto [per_page, per_slot] = state_size(layer, format);
    total = {total.per_page + per_page, total.per_slot + per_slot};
  }
  return total;
}

size_t held_bytes(const LayerSpec& layer) {
  const auto* spec = std::get_if<DeltaNetSpec>(&layer.mixer);
  return spec != nullptr ? spec->shape.input_stride() * sizeof(float) : 0;
}

size_t sliding_window(const Model& model) {
  for (const LayerSpec& layer : model.layers) {
    const auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
    if (attention != nullptr && attention->window > 0) return attention->window;
  }
  return 0;
}

}  // namespace hearth
