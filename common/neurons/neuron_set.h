#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/kernels/layout.h"
#include "common/model/profile.h"

namespace hearth {

class WeightLoader;
class WeightMemory;

// What a set has beside its matrices, with an entry per neuron. Any of them may be null.
struct NeuronVectors {
  const float* bias = nullptr;
  const float* lead_weights = nullptr;  // Weighs the first product against a threshold.
  const float* down_weights = nullptr;  // Weighs the activation against it.
  bool up_leads = false;                // The first product is that of `up`, and not of the gate.

  NeuronVectors from_neuron(size_t first) const;
};

// One worker's share of a layer's FFN, numbered from 0. A view of weights on some device.
struct NeuronSet {
  Activation activation = Activation::kSilu;
  RowMatrix gate, up;  // With no gate, that has no columns.
  DownMatrix down;
  NeuronVectors vectors;

  constexpr size_t size() const { return down.neurons; }
  constexpr size_t width() const { return down.width; }
  constexpr size_t bytes() const { return gate.bytes() + up.bytes() + down.bytes(); }
  constexpr bool gated() const { return gate.columns > 0; }
  constexpr const RowMatrix& lead() const { return gated() && !vectors.up_leads ? gate : up; }
  constexpr const RowMatrix& follower() const { return vectors.up_leads || !gated() ? gate : up; }
  constexpr bool activates_lead() const { return !vectors.up_leads || activation.on_both; }
  constexpr bool activates_follower() const {
    return gated() && (vectors.up_leads || activation.on_both);
  }
};

// Whether a neuron goes on under Thresholding. NaN does, since it must reach the output.
constexpr bool reaches(float threshold, float value, float weight) {
  return !(__builtin_fabsf(value) * weight < threshold);
}

// `neurons` are the model's numbers. It is bad input unless they ascend and are in range.
// `thresholding` is for these neurons alone.
NeuronSet load_neurons(const FfnSpec& ffn, std::span<const uint32_t> neurons, WeightLoader& loader,
                       WeightMemory& memory, const Thresholding& thresholding = {});

// That part of it, for neurons in any order.
NeuronVectors load_neuron_vectors(const FfnSpec& ffn, std::span<const uint32_t> neurons,
                                  const Thresholding& thresholding, WeightMemory& memory);

}  // namespace hearth
