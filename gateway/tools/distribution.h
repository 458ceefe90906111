#pragma once

#include <cstdint>
#include <span>
#include <vector>

// Next-token distributions, from logits. Logits that are not finite are an error.
namespace hearth {

// The logarithm of the sum of their exponentials.
double log_total(std::span<const float> logits);

// KL(expected || actual), in nats.
double kl_divergence(std::span<const float> expected, std::span<const float> actual);

// Logits in half the space, to within 0.0005. That adds about 4e-8 to a KL divergence.
class PackedLogits {
 public:
  PackedLogits() = default;
  explicit PackedLogits(std::span<const float> logits);

  // Less their largest.
  std::vector<float> unpacked() const;

 private:
  std::vector<uint16_t> depths_;
};

}  // namespace hearth
