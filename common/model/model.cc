#include "common/model/model.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/model/architecture.h"
#include "common/model/mtp_head.h"

namespace hearth {
namespace {

// The parts of Model::structure() that each kind of mixer and feed-forward part adds.

std::string outline(const AttentionSpec& attention) {
  return std::to_string(attention.shape.head_width);
}

std::string outline(const DeltaNetSpec& spec) {
  return fmt::format("delta {} {} {}", spec.shape.key_heads, spec.shape.value_heads,
                     spec.shape.heads_cycle);
}

std::string outline(const FfnSpec& ffn) {
  std::string text = std::to_string(uint32_t{ffn.activation.curve});
  if (ffn.activation.threshold != 0) text += fmt::format(" from {}", ffn.activation.threshold);
  return text;
}

std::string outline(const ExpertsSpec& spec) {
  const Routing& routing = spec.router.routing;
  return fmt::format("{} top {} by {} {} {}", outline(spec.experts[0]), routing.picks,
                     static_cast<uint32_t>(routing.scoring), routing.normalized, routing.scale);
}

std::string specifics(const AttentionSpec& attention, const Model& model) {
  std::string text;
  if (attention.window > 0) text += fmt::format(" window {}", attention.window);
  if (attention.rope > 0) text += fmt::format(" base {}", model.ropes[attention.rope].base);
  if (attention.score_factor != 1) text += fmt::format(" scores {}", attention.score_factor);
  if (const auto [rate, span] = attention.growth; rate != 0)
    text += fmt::format(" growth {} {}", rate, span);
  return text;
}

std::string specifics(const DeltaNetSpec& /*spec*/, const Model& /*model*/) { return ""; }

// Returns whether any layer's matrix then has that type.
bool quantize_at_load(Model& model, WeightType type) {
  const auto convert = [](Tensor& tensor, WeightType target) {
    if (is_float(tensor.type)) tensor.load_as = target;
  };
  bool any_of_type = false;
  for (LayerSpec& layer : model.layers) {
    for (const Tensor* matrix : layer.matrices()) {
      if (!matrix->present()) continue;
      convert(const_cast<Tensor&>(*matrix), type);  // It is a part of `layer`.
      any_of_type |= matrix->load_as == type;
    }
  }
  if (model.mtp) convert(model.mtp->join, type);
  // An error in the output head reaches the logits undamped, so the head keeps 8 bits.
  convert(model.embedding, model.output ? type : WeightType::kQ8_0);
  if (model.output) convert(*model.output, WeightType::kQ8_0);
  return any_of_type;
}

bool is_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

}  // namespace

std::vector<DenseLayer> dense_layers(const Model& model) {
  std::vector<DenseLayer> dense;
  for (size_t i = 0; i < model.layers.size(); ++i) {
    if (const auto* ffn = std::get_if<FfnSpec>(&model.layers[i].feed_forward))
      dense.push_back({i, *ffn});
  }
  return dense;
}

std::vector<ExpertLayer> expert_layers(const Model& model) {
  std::vector<ExpertLayer> layers;
  for (size_t i = 0; i < model.layers.size(); ++i) {
    if (const auto* spec = std::get_if<ExpertsSpec>(&model.layers[i].feed_forward))
      layers.push_back({i, *spec});
  }
  return layers;
}

Routing Model::routing() const {
  for (const LayerSpec& layer : layers) {
    if (const auto* spec = std::get_if<ExpertsSpec>(&layer.feed_forward))
      return spec->router.routing;
  }
  return {};
}

const FfnSpec& largest_ffn(const Model& model) {
  const FfnSpec* largest = nullptr;
  for (const DenseLayer& layer : dense_layers(model)) {
    if (largest == nullptr || layer.ffn.neurons() > largest->neurons()) largest = &layer.ffn;
  }
  if (largest == nullptr) fail(ErrorCode::kInternal, "the model has no dense FFN");
  return *largest;
}

bool is_relu_model(const Model& model) {
  return std::ranges::all_of(
      dense_layers(model), [](const DenseLayer& layer) { return layer.ffn.activation.is_relu(); });
}

bool Model::has_predictors() const {
  return std::ranges::any_of(layers, [](const LayerSpec& layer) { return layer.reduce.present(); });
}

size_t Model::neurons() const {
  size_t count = 0;
  for (const DenseLayer& layer : dense_layers(*this)) count += layer.ffn.neurons();
  for (const auto& [index, spec] : expert_layers(*this)) {
    count += spec.experts.size() * spec.experts[0].neurons() +
             (spec.shared ? spec.shared->neurons() : 0);
  }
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
    std::ranges::copy(layer.matrices(), std::back_inserter(all));
    std::ranges::copy(layer.vectors(), std::back_inserter(all));
    std::ranges::copy(layer.pooled_vectors(), std::back_inserter(all));
    all.insert(all.end(), {&layer.reduce, &layer.expand});
  }
  all.insert(all.end(), {&output_norm.gain, &output_norm.bias, &project_in, &project_out});
  if (output) all.push_back(&*output);
  all.push_back(&output_bias);
  if (mtp) all.insert(all.end(), {&mtp->join, &mtp->embedding_norm.gain, &mtp->hidden_norm.gain});
  std::erase_if(all, [](const Tensor* tensor) { return !tensor->present(); });
  return all;
}

// Stored fingerprints hash this text, so a feature adds to it only in the models that have it.
std::string Model::structure() const {
  std::string facts = fmt::format("{} {:.6e} {:.6e}", architecture, norm_epsilon,
                                  static_cast<float>(ropes[0].base));
  for (const Rope& rope : ropes) facts += rope.specifics();
  for (const LayerSpec& layer : layers) {
    const auto describe = [this](const auto& mixer, const auto& feed_forward) {
      return fmt::format(" {}/{}{}", outline(mixer), outline(feed_forward),
                         specifics(mixer, *this));
    };
    facts += std::visit(describe, layer.mixer, layer.feed_forward);
    if (layer.wiring != Wiring::kPreNorm) {
      facts += fmt::format(" wiring {}", static_cast<int>(layer.wiring));
    }
  }
  if (architecture.starts_with("granite")) {
    facts += fmt::format(" scales {} {}", embedding_scale, logit_divisor);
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
  Model model =
      is_folder(source.path) ? open_folder_model(source.path) : open_gguf_model(source.path);
  if (source.quant && !quantize_at_load(model, *source.quant)) {
    bad_input("--quant needs float weights, but {} is {} already; leave the option out",
              source.path.string(), info(model.layers[0].matrices().front()->type).name);
  }
  return model;
}

Model open_mtp_head(const ModelSource& source, const Model& model) {
  if (!source.synthetic_shape.empty()) return make_synthetic_mtp_head(model);
  Model head = is_folder(source.path) ? open_folder_mtp_head(source.path, model)
                                      : open_gguf_mtp_head(source.path, model);
  if (source.quant) quantize_at_load(head, *source.quant);
  return head;
}

}  // namespace hearth
