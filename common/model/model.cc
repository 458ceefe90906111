#include "common/model/model.h"

#include "common/base/error.h"
#include "common/model/architecture.h"

namespace hearth {
namespace {

template <typename Layer, typename Visit>
void for_each_matrix(Layer& layer, Visit visit) {
  for (auto* tensor : {&layer.attention.query, &layer.attention.key, &layer.attention.value,
                       &layer.attention.output, &layer.ffn.gate, &layer.ffn.up, &layer.ffn.down}) {
    if (tensor->present()) visit(*tensor);
  }
}

void quantize_at_load(Model& model, WeightType type, const std::filesystem::path& path) {
  const auto convert = [](Tensor& tensor, WeightType target) {
    if (!info(tensor.type).quantized()) tensor.load_as = target;
  };
  bool any_of_type = false;
  for (LayerSpec& layer : model.layers) {
    for_each_matrix(layer, [&](Tensor& tensor) {
      convert(tensor, type);
      any_of_type |= tensor.load_as == type;
    });
  }
  if (!any_of_type) {
    bad_input("--quant needs float weights, but {} is {} already; leave the option out",
              path.string(), info(model.layers[0].ffn.up.type).name);
  }
  // An error in the output head reaches the logits undamped, so the head keeps 8 bits.
  convert(model.embedding, model.output ? type : WeightType::kQ8_0);
  if (model.output) convert(*model.output, WeightType::kQ8_0);
}

}  // namespace

size_t Model::neurons() const {
  size_t count = 0;
  for (const LayerSpec& layer : layers) count += layer.ffn.neurons();
  return count;
}

size_t Model::parameters() const {
  size_t count = 0;
  for (const Tensor* tensor : tensors()) count += tensor->rows * tensor->columns;
  return count;
}

size_t Model::loaded_bytes() const {
  size_t bytes = 0;
  for (const Tensor* tensor : tensors()) bytes += tensor->rows > 1 ? tensor->loaded_bytes() : 0;
  return bytes;
}

size_t Model::kv_bytes_per_token() const {
  size_t halves = 0;
  for (const LayerSpec& layer : layers) halves += 2 * layer.attention.shape.kv_width();
  return halves * sizeof(uint16_t);
}

std::vector<const Tensor*> Model::tensors() const {
  std::vector<const Tensor*> all = {&embedding, &positions};
  for (const LayerSpec& layer : layers) {
    const AttentionSpec& attention = layer.attention;
    for_each_matrix(layer, [&](const Tensor& tensor) { all.push_back(&tensor); });
    all.insert(all.end(), {&layer.attention_norm.gain, &layer.attention_norm.bias,
                           &layer.ffn_norm.gain, &layer.ffn_norm.bias, &attention.query_bias,
                           &attention.key_bias, &attention.value_bias, &attention.output_bias,
                           &layer.ffn.up_bias, &layer.ffn.down_bias});
  }
  all.insert(all.end(), {&output_norm.gain, &output_norm.bias});
  if (output) all.push_back(&*output);
  std::erase_if(all, [](const Tensor* tensor) { return !tensor->present(); });
  return all;
}

std::string Model::structure() const {
  std::string facts = fmt::format("{} {:.6e} {:.6e}", architecture, norm_epsilon, rope_base);
  for (const LayerSpec& layer : layers) {
    facts += fmt::format(" {}/{}", layer.attention.shape.head_width,
                         static_cast<uint32_t>(layer.ffn.activation));
  }
  for (const Tensor* tensor : tensors()) {
    facts += fmt::format(" {}x{}:{}", tensor->rows, tensor->columns, info(tensor->type).name);
  }
  return facts;
}

uint64_t Model::version() const {
  std::string facts = structure();
  for (const Tensor* tensor : tensors()) {
    facts +=
        fmt::format(" {} {} {}", tensor->stamp.size, tensor->stamp.modified_ns, tensor->offset);
  }
  return std::hash<std::string>()(facts);
}

Model open_model(const ModelSource& source) {
  if (!source.synthetic_shape.empty()) {
    return make_synthetic_model(source.synthetic_shape, source.quant.value_or(WeightType::kQ4_0));
  }
  std::error_code ignored;
  Model model = std::filesystem::is_directory(source.path, ignored) ? open_folder_model(source.path)
                                                                    : open_gguf_model(source.path);
  if (source.quant) quantize_at_load(model, *source.quant, source.path);
  return model;
}

}  // namespace hearth
