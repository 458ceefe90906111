#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/base/buffer.h"
#include "common/base/random.h"
#include "common/kernels/expert.h"
#include "common/model/profile.h"
#include "common/neurons/ffn_job.h"

// Random inputs for kernels, and what they should give, worked out plainly in doubles.
namespace hearth {

inline constexpr auto kAllWeightTypes = [] {
  std::array<WeightType, kWeightTypes.size()> types{};
  for (size_t i = 0; i < types.size(); ++i) types[i] = kWeightTypes[i].type;
  return types;
}();

// The least number of columns from `columns` on that the type allows.
size_t whole_blocks(WeightType type, size_t columns);

Tensor random_tensor(WeightType type, size_t rows, size_t columns, uint64_t seed);

// With whole_blocks() of neurons. Where the width does not suit the type, gate and up take Q5_1.
FfnSpec random_ffn(WeightType type, size_t neurons, size_t width, Activation activation);
FfnSpec with_down_by_neuron(FfnSpec ffn);  // The way PowerInfer stores it.
FfnSpec without_gate(FfnSpec ffn);         // And with a bias.

double activated(Activation activation, double x);

// From -1 to 1.
std::vector<float> random_values(size_t count, uint64_t seed);

// Values that rounding to 8 bits per group of 32 leaves as they are, so that a product with them
// can be checked tightly. Each group has a scale of its own.
std::vector<float> roundable_values(size_t count, uint64_t seed);

// Each number below `limit` with the given chance, ascending.
std::vector<uint32_t> random_subset(size_t limit, double chance, uint64_t seed);

// Right values, each with the error that it may have.
struct Expected {
  std::vector<double> values;
  std::vector<double> tolerances;

  void add(std::span<const float> offsets);
};

testing::AssertionResult agrees(std::span<const float> actual, const Expected& expected);

// `relative_error` is that of one product; the default is for float arithmetic.
Expected expected_product(const Tensor& matrix, std::span<const float> inputs,
                          double relative_error = 1e-6);

// `held` are the model's numbers of a set's neurons; each token has a selection among them.
Expected expected_ffn(const FfnSpec& ffn, std::span<const uint32_t> held,
                      std::span<const Selection> selections, std::span<const float> inputs,
                      double relative_error = 1e-6);

// Gated experts of random weights, packed in RAM. With `down_type`, they mix two types.
struct RandomExperts {
  RandomExperts(size_t count, WeightType type, size_t neurons, size_t width,
                std::optional<WeightType> down_type = std::nullopt);

  // Each selection must be of kExperts.
  Expected expected(std::span<const Selection> selections, std::span<const float> inputs,
                    double relative_error = 1e-6) const;

  std::vector<FfnSpec> specs;
  Expert shape;
  Buffer memory;  // Their blocks, end to end.
  std::vector<const std::byte*> blocks;
};

// Random weights for the held neurons, a threshold that about half of them pass and none is near,
// and the lists that it amounts to.
struct ThresholdCase {
  ThresholdCase(const FfnSpec& ffn, std::span<const uint32_t> held, std::span<const float> inputs,
                bool up_leads);

  std::vector<Selection> as_lists() const;

  Thresholding thresholding;
  float threshold = 0;
  std::vector<std::vector<uint32_t>> fired;  // For each token.
  size_t followed = 0;                       // For the first.
};

}  // namespace hearth
