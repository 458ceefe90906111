#include "planner/vram_sizes.h"

#include "common/kernels/footprint.h"
#include "common/kernels/weight_loader.h"
#include "common/neurons/piece.h"

namespace hearth {
namespace {

size_t float_vram(size_t count) { return vram_allocation(count * sizeof(float)); }

size_t matrices_vram(const std::vector<const Tensor*>& tensors) {
  size_t bytes = 0;
  for (const Tensor* tensor : tensors) {
    const RowMatrix matrix{nullptr, tensor->load_as, tensor->rows, tensor->columns};
    bytes += tensor->present() ? vram_allocation(matrix.bytes()) : 0;
  }
  return bytes;
}

size_t vectors_vram(const std::vector<const Tensor*>& tensors) {
  size_t bytes = 0;
  for (const Tensor* tensor : tensors) {
    if (tensor->present()) bytes += float_vram(tensor->rows * tensor->columns);
  }
  return bytes;
}

}  // namespace

size_t working_vram(const Model& model, const Profile* profile, const VramNeeds& needs) {
  const AttentionShape& shape = std::get<AttentionSpec>(model.layers[0].mixer).shape;
  const size_t tokens = needs.step_tokens;
  const BufferWidths widths = BufferWidths::of(model);
  size_t scored = 0;
  for (size_t i = 0; profile != nullptr && i < profile->layers.size(); ++i) {
    scored = std::max(scored, profile->layers[i].predictor.expand.rows);
  }
  size_t bytes = WorkShape::of(model, tokens).device_bytes(needs.piece_bytes);
  for (const size_t per_token :
       {model.width, model.width, widths.branch, widths.queries, shape.query_width(),
        shape.kv_width(), shape.kv_width(), widths.rotations, scored, size_t{2}, size_t{1}}) {
    bytes += float_vram(tokens * per_token);
  }
  for (const size_t words :
       {needs.kv_pages, needs.step_outputs, needs.step_outputs * model.vocabulary}) {
    bytes += float_vram(words);
  }
  return bytes;
}

size_t layer_vram(const LayerSpec& layer, const LayerProfile* profile, const VramNeeds& needs) {
  const AttentionSpec& attention = std::get<AttentionSpec>(layer.mixer);
  size_t bytes =
      matrices_vram({&attention.query, &attention.key, &attention.value, &attention.output}) +
      vectors_vram(layer.vectors()) +
      vram_allocation(needs.kv_pages * kv_page_bytes(attention.shape, needs.kv_type));
  if (profile == nullptr) return bytes;
  const Predictor& predictor = profile->predictor;
  if (!profile->thresholding.down_weights.empty())
    bytes += 2 * float_vram(std::get<FfnSpec>(layer.feed_forward).neurons());
  return bytes + matrices_vram({&predictor.reduce, &predictor.expand}) +
         vectors_vram({&predictor.reduce_bias, &predictor.expand_bias});
}

size_t neurons_vram(const FfnSpec& ffn, size_t neurons, size_t groups) {
  constexpr size_t kAllocations = 4;
  // In a piece each group has factors of its own, but here the groups of a block share them.
  const DownMatrix down = down_shape(ffn.down);
  const size_t blocks = ffn.neurons() / kGroup / coding_of(down.type).block_groups();
  const size_t shared = (groups - std::min(groups, blocks)) * down.factor_bytes();
  return PieceLayout(ffn, neurons, groups).bytes() - shared + kAllocations * vram_allocation(1);
}

size_t head_vram(const Model& model) {
  return matrices_vram({&model.output_head(), &model.project_out}) +
         vectors_vram({&model.output_norm.gain, &model.output_norm.bias});
}

}  // namespace hearth
