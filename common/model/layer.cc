#include "common/model/layer.h"

#include <numeric>

namespace hearth {
namespace {

template <typename Part>
PartTensors tensors_of(const Part& part) {
  return std::visit([](const auto& spec) { return spec.tensors(); }, part);
}

std::vector<const Tensor*> concatenate(std::initializer_list<std::vector<const Tensor*>> lists) {
  std::vector<const Tensor*> all;
  for (const auto& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

}  // namespace

std::vector<uint32_t> FfnSpec::every_neuron() const {
  std::vector<uint32_t> numbers(neurons());
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

PartTensors ExpertsSpec::tensors() const {
  PartTensors all{
      .biases = {&router.selection_bias, &router.bias, &router.expert_scales, &down_biases},
      .norms = {&router.norm.gain, &shared_norm.gain, &shared_output_norm.gain, &output_norm.gain},
      .routers = {&router.matrix, &shared_gate}};
  const auto add = [&](const FfnSpec& ffn) {
    all.matrices.insert(all.matrices.end(), {&ffn.gate, &ffn.up, &ffn.down});
    all.pooled.insert(all.pooled.end(), {&ffn.gate_bias, &ffn.up_bias});
  };
  for (const FfnSpec& expert : experts) add(expert);
  if (shared) add(*shared);
  return all;
}

// Stored fingerprints depend on the order of both lists.

std::vector<const Tensor*> LayerSpec::matrices() const {
  return concatenate({tensors_of(mixer).matrices, tensors_of(feed_forward).matrices});
}

std::vector<const Tensor*> LayerSpec::vectors() const {
  const PartTensors first = tensors_of(mixer);
  const PartTensors second = tensors_of(feed_forward);
  return concatenate({{&norms.mixer.gain, &norms.mixer.bias, &norms.ffn.gain, &norms.ffn.bias},
                      first.biases,
                      second.biases,
                      first.norms,
                      second.norms,
                      {&norms.mixer_output.gain, &norms.ffn_output.gain},
                      second.routers,
                      {&output_scale}});
}

std::vector<const Tensor*> LayerSpec::pooled_vectors() const {
  return tensors_of(feed_forward).pooled;
}

}  // namespace hearth
