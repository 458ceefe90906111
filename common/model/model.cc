#include "common/model/model.h"

#include <algorithm>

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
    if (is_float(tensor.type)) tensor.load_as = target;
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

std::vector<const Tensor*> LayerSpec::vectors() const {
  return {&attention_norm.gain,
          &attention_norm.bias,
          &ffn_norm.gain,
          &ffn_norm.bias,
          &attention.query_bias,
          &attention.key_bias,
          &attention.value_bias,
          &attention.output_bias,
          &ffn.up_bias,
          &ffn.down_bias,
          &attention.query_norm.gain,
          &attention.key_norm.gain,
          &attention_output_norm.gain,
          &ffn_output_norm.gain};
}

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

std::vector<const Tensor*> Model::tensors() const {
  std::vector<const Tensor*> all = {&embedding, &positions};
  for (const LayerSpec& layer : layers) {
    for_each_matrix(layer, [&](const Tensor& tensor) { all.push_back(&tensor); });
    std::ranges::copy(layer.vectors(), std::back_inserter(all));
    all.insert(all.end(), {&layer.reduce, &layer.expand});
  }
  all.insert(all.end(), {&output_norm.gain, &output_norm.bias, &project_in, &project_out});
  if (output) all.push_back(&*output);
  all.push_back(&output_bias);
  std::erase_if(all, [](const Tensor* tensor) { return !tensor->present(); });
  return all;
}

// Stored fingerprints hash this text, so a feature adds to it only in the models that have it.
std::string Model::structure() const {
  std::string facts = fmt::format("{} {:.6e} {:.6e}", architecture, norm_epsilon,
                                  static_cast<float>(ropes[0].base));
  for (const Rope& rope : ropes) facts += rope.specifics(layers[0].attention.shape.head_width);
  for (const LayerSpec& layer : layers) {
    const AttentionSpec& attention = layer.attention;
    const Activation& activation = layer.ffn.activation;
    facts += fmt::format(" {}/{}", attention.shape.head_width, uint32_t{activation.curve});
    if (activation.threshold != 0) facts += fmt::format(" from {}", activation.threshold);
    if (attention.window > 0) facts += fmt::format(" window {}", attention.window);
    if (attention.rope > 0) facts += fmt::format(" base {}", ropes[attention.rope].base);
    if (attention.score_factor != 1) facts += fmt::format(" scores {}", attention.score_factor);
    if (layer.wiring != Wiring::kPreNorm) {
      facts += fmt::format(" wiring {}", static_cast<int>(layer.wiring));
    }
  }
  if (logit_cap != 0) facts += fmt::format(" cap {}", logit_cap);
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
