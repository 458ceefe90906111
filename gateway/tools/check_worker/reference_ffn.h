#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/neurons/selection.h"
#include "gateway/plan/cold_load.h"

namespace hearth::check {

struct NamedActivation {
  std::string_view name;
  Activation activation;
};

// FATReLU's threshold is higher than real ones, so that a worker that ignores it is plainly wrong.
inline constexpr std::array<NamedActivation, 6> kActivations = {
    {{"SiLU", Activation::kSilu},
     {"ReLU", Activation::kRelu},
     {"tanh GELU", Activation::kGeluTanh},
     {"exact GELU", Activation::kGelu},
     {"FATReLU", {Activation::kRelu, 0.3F}},
     {"dReLU", {Activation::kRelu, 0, true}}}};

// One token of a command, and a worker's output for it. A view.
struct AnsweredToken {
  std::span<const float> input;
  Selection selection;
  float threshold = 0;
  std::span<const float> output;  // Finite.
};

struct Judgement {
  double error = 0;         // The Euclidean distance from the right output.
  double tolerance = 0;     // The largest distance that rounding explains.
  double size = 0;          // The Euclidean norm of the right output.
  size_t worst_output = 0;  // Each output has a tolerance too. This one uses most of its own,
  double worst_share = 0;   // and that much.
  size_t least_fired = 0;
  size_t max_fired = 0;

  bool passed() const { return error <= tolerance && worst_share <= 1; }
  double share_used() const { return error > 0 ? std::max(error / tolerance, worst_share) : 0; }
};

// A layer as the protocol defines it, in double precision and with none of the kernels' code. Owns
// a copy of the worker's weights. Thread-safe.
class ReferenceFfn {
 public:
  // A worker may take a tensor in either type.
  enum class Reading { kAsStored, kAsLoaded };

  ReferenceFfn(const ColdLoad::Layer& layer, Reading reading);

  Judgement judge(const AnsweredToken& token) const;

  // A mistake that would give this wrong output, or nothing.
  std::string diagnose(const AnsweredToken& token) const;

 private:
  // A row for each of the worker's neurons.
  struct Matrix {
    WeightType type = WeightType::kF32;
    std::vector<float> weights;
    std::vector<double> norms;

    std::span<const float> row(size_t neuron) const {
      const size_t width = weights.size() / norms.size();
      return std::span(weights).subspan(neuron * width, width);
    }
  };
  struct Outcome;
  struct Neuron;
  struct Comparison;

  static Matrix read_rows(Tensor tensor, std::span<const uint32_t> neurons, Reading reading);
  Outcome outcome(const AnsweredToken& token, const Activation& activation, size_t position,
                  double gate, double up) const;
  std::vector<Neuron> evaluate(const AnsweredToken& token, const Activation& activation) const;
  void set_tolerances(std::span<const Neuron> neurons, Comparison& comparison) const;
  Comparison compare(const AnsweredToken& token, const Activation& activation) const;

  Activation activation_;
  Thresholding thresholding_;
  bool gated_;
  Matrix gate_, up_, down_;
  std::vector<float> bias_,
      up_bias_;  // Before the activation, and in an expert, of the other factor.
};

}  // namespace hearth::check
