#include "planner/vram_sizes.h"

#include "common/kernels/footprint.h"
#include "common/kernels/weight_loader.h"
#include "common/neurons/piece.h"

namespace hearth {
namespace {

size_t float_vram(size_t count) { return vram_allocation(count * sizeof(float)); }

size_t matrices_vram(std::initializer_list<const Tensor*> tensors) {
  size_t bytes = 0;
  for (const Tensor* tensor : tensors) {
    const RowMatrix matrix{nullptr, coding_of(tensor->load_as), tensor->rows, tensor->columns};
    bytes += tensor->present() ? vram_allocation(matrix.bytes()) : 0;
  }
  return bytes;
}

size_t vectors_vram(std::initializer_list<const Tensor*> tensors) {
  size_t bytes = 0;
  for (const Tensor* tensor : tensors) bytes += tensor->present() ? float_vram(tensor->columns) : 0;
  return bytes;
}

}  // namespace

size_t working_vram(const Model& model, const Profile* profile, const VramNeeds& needs) {
  const AttentionShape& shape = model.layers[0].attention.shape;
  const size_t tokens = needs.step_tokens;
  size_t scored = 0;
  for (size_t i = 0; profile != nullptr && i < profile->layers.size(); ++i) {
    scored = std::max(scored, profile->layers[i].predictor.expand.rows);
  }
  size_t bytes = WorkShape::of(model, tokens).device_bytes(needs.piece_bytes);
  for (const size_t per_token :
       {model.width, model.width, std::max(shape.query_width(), model.width), shape.query_width(),
        shape.kv_width(), shape.kv_width(), shape.head_width, scored, size_t{2}, size_t{1}}) {
    bytes += float_vram(tokens * per_token);
  }
  for (const size_t words :
       {needs.kv_pages, needs.step_outputs, needs.step_outputs * model.vocabulary}) {
    bytes += float_vram(words);
  }
  return bytes;
}

size_t layer_vram(const LayerSpec& layer, const LayerProfile* profile, size_t kv_pages) {
  const AttentionSpec& attention = layer.attention;
  size_t bytes =
      matrices_vram({&attention.query, &attention.key, &attention.value, &attention.output}) +
      vectors_vram({&layer.attention_norm.gain, &layer.attention_norm.bias, &layer.ffn_norm.gain,
                    &layer.ffn_norm.bias, &attention.query_bias, &attention.key_bias,
                    &attention.value_bias, &attention.output_bias, &layer.ffn.up_bias,
                    &layer.ffn.down_bias}) +
      vram_allocation(kv_pages * page_halves(attention.shape) * sizeof(uint16_t));
  if (profile == nullptr) return bytes;
  const Predictor& predictor = profile->predictor;
  if (!profile->thresholding.down_weights.empty()) bytes += 2 * float_vram(layer.ffn.neurons());
  return bytes + matrices_vram({&predictor.reduce, &predictor.expand}) +
         vectors_vram({&predictor.reduce_bias, &predictor.expand_bias});
}

size_t neurons_vram(const FfnSpec& ffn, size_t neurons, size_t groups) {
  constexpr size_t kAllocations = 4;
  return PieceLayout(ffn, neurons, groups).bytes() + kAllocations * vram_allocation(1);
}

size_t head_vram(const Model& model) {
  return matrices_vram({&model.output_head()}) +
         vectors_vram({&model.output_norm.gain, &model.output_norm.bias});
}

}  // namespace hearth
