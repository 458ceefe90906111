#include "common/memory/state_size.h"

namespace hearth {
namespace {

StateSize mixer_state(const AttentionSpec& attention, KvType type) {
  return {.per_page = kv_page_bytes(attention.shape, type)};
}

}  // namespace

StateSize state_size(const LayerSpec& layer, KvType type) {
  return std::visit([&](const auto& mixer) { return mixer_state(mixer, type); }, layer.mixer);
}

size_t kv_token_bytes(const Model& model, KvType type) {
  size_t bytes = 0;
  for (const LayerSpec& layer : model.layers)
    bytes += state_size(layer, type).per_page / kPageTokens;
  return bytes;
}

}  // namespace hearth
