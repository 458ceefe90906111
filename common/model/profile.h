#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/model/model.h"

// What `hearth prepare` learns of a model; docs/reference/profiles.md has the format. Plain values,
// whose vectors have an entry per neuron.
namespace hearth {

enum class Quality { kExact, kBalanced, kFast };

struct QualityInfo {
  Quality quality;
  std::string_view name;
  double kl_budget;  // Mean KL divergence from `exact`.
};

inline constexpr std::array<QualityInfo, 3> kQualities = {{{Quality::kExact, "exact", 0},
                                                           {Quality::kBalanced, "balanced", 0.02},
                                                           {Quality::kFast, "fast", 0.08}}};

constexpr const QualityInfo& info(Quality quality) {
  return kQualities[static_cast<size_t>(quality)];
}

// The numbers are the file's.
enum class Selector : uint32_t {
  kAll = 0,
  kPredictor = 1,  // The neurons whose score is above the threshold.
  kThreshold = 2,  // A neuron goes on if its first product, weighted, reaches a threshold.
};

// How a layer picks a token's neurons.
struct LayerChoice {
  Selector selector = Selector::kAll;
  float threshold = 0;

  bool operator==(const LayerChoice&) const = default;
};

// A neuron's lead row is always read: `up` if that leads or there is no gate, and else `gate`. Its
// follower, the other one, is read if |the lead's factor| * lead_weight reaches the threshold, and
// `down` if |the neuron's value| * down_weight does too.
struct Thresholding {
  bool up_leads = false;
  std::vector<float> lead_weights;  // Empty with no gate. Both are empty if it is not used.
  std::vector<float> down_weights;

  // For a worker's neurons, in their order.
  Thresholding subset(std::span<const uint32_t> neurons) const;
};

// scores = expand · (reduce · x + reduce_bias) + expand_bias, from the FFN's input x.
struct Predictor {
  Tensor reduce, reduce_bias, expand, expand_bias;
  // PowerInfer's: expand · relu(reduce · x), from the residual that the FFN's norm reads.
  bool rectified = false;

  size_t rank() const { return reduce.rows; }  // 0 if the layer has none.
  size_t parameters() const { return rank() * (reduce.columns + 1 + expand.rows) + expand.rows; }
  size_t bytes() const { return reduce.bytes() + expand.bytes(); }
};

struct LayerProfile {
  std::vector<float> magnitudes;  // The RMS length of each neuron's share of the output.
  Thresholding thresholding;
  Predictor predictor;
};

// Shares of the calibration's tokens, under some choice.
struct NeuronRates {
  std::vector<float> selected;  // The predictor picked it, or else its lead passed.
  std::vector<float> fired;     // It added to the output.
};

struct Mode {
  std::vector<LayerChoice> choices;  // One per layer.
  std::vector<NeuronRates> rates;    // One per layer, or none if they were not measured.
  std::vector<double>
      recalls;         // Per layer, the share of active neurons that its predictor finds, or 1.
  double mean_kl = 0;  // On held-out text.
};

// The first tokens of a sequence run every neuron: attention leans on them, and their activations
// are like no others.
inline constexpr size_t kDensePositions = 4;

struct Profile {
  std::string fingerprint;
  std::optional<WeightType> quant;  // The --quant that it was measured with.
  size_t tokens = 0;                // Of calibration text.
  size_t dense_positions = kDensePositions;
  // Predictors know only the learned positions that they were fitted on. Later ones are dense.
  std::optional<size_t> fitted_positions;
  std::vector<LayerProfile> layers;
  std::array<Mode, kQualities.size()> modes;

  // For a model that has_predictors(). It uses them at every position, and has measured nothing.
  static Profile of_own_predictors(const Model& model);

  const Mode& mode(Quality quality) const { return modes[static_cast<size_t>(quality)]; }
  Mode& mode(Quality quality) { return modes[static_cast<size_t>(quality)]; }

  // Forgets the predictors and thresholdings that none of these qualities uses.
  void keep_only(std::span<const Quality> qualities);
};

}  // namespace hearth
