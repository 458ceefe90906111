#include "common/model/random_weights.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "common/base/half.h"
#include "common/base/random.h"
#include "common/model/blocks.h"
#include "common/model/coding.h"

namespace hearth {
namespace {

// About how far random codes and sub-scales spread the weights, for a factor of 1.
float spread_of(WeightType type) {
  const Coding coding = coding_of(type);
  const float values =
      static_cast<float>(coding.has_table() ? 256 : 1 << coding.bits) / std::sqrt(12.0F);
  switch (type) {
    case WeightType::kQ2_K: return 13 * values;
    case WeightType::kQ3_K:
    case WeightType::kIQ4_XS: return 18 * values;
    case WeightType::kQ4_K:
    case WeightType::kQ5_K: return 56 * values;
    case WeightType::kQ6_K: return 74 * values;
    case WeightType::kIQ2_XXS:
    case WeightType::kIQ2_XS:
    case WeightType::kIQ2_S: return 52;
    case WeightType::kIQ3_XXS:
    case WeightType::kIQ3_S: return 145;
    case WeightType::kMXFP4: return 6;
    default: return values;
  }
}

// Codes are drawn directly, since quantizing billions of floats would take a minute.
void fill_random_blocks(const WeightTypeInfo& type, float deviation, Random& random,
                        std::span<std::byte> out) {
  const Coding coding = coding_of(type.type);
  const uint16_t typical = float_to_half(deviation / spread_of(type.type));
  // The middle code, so that weights lie around zero. Small blocks store it negated.
  const float middle = ((1 << coding.bits) - 1) / (coding.block_groups() == 1 ? -2.0F : 2.0F);
  for (std::byte* block = out.data(); block < out.data() + out.size(); block += type.block_bytes) {
    const uint64_t first = random.next();
    store_bits(static_cast<uint16_t>(first >> 16), block);
    for (size_t at = 2; at < type.block_bytes; at += sizeof(uint64_t)) {
      const uint64_t bytes = random.next();
      std::memcpy(block + at, &bytes, std::min(sizeof(bytes), type.block_bytes - at));
    }
    if (coding.factors() == 0) {
      *block = static_cast<std::byte>(128 + std::ilogb(half_to_float(typical)) + (first & 1));
      continue;
    }
    const auto factor = static_cast<uint16_t>(typical ^ (first & 0x80FF));
    store_bits(factor, block + type.factor_offset);
    if (!coding.minimums) continue;
    store_bits(float_to_half(half_to_float(factor) * middle), block + type.factor_offset + 2);
  }
}

}  // namespace

// Weights of variance 1 / columns keep activations near 1. A vector is a norm's gain.
void fill_random_row(const Tensor& tensor, size_t row, std::span<std::byte> out) {
  Random random(Random(tensor.offset << 32 | row).next());
  const float deviation = 1 / std::sqrt(static_cast<float>(tensor.columns));
  if (!is_float(tensor.type)) return fill_random_blocks(info(tensor.type), deviation, random, out);
  std::vector<float> values(tensor.columns);
  for (float& value : values) {
    const auto unit = static_cast<float>((random.uniform() - 0.5) * std::sqrt(12.0));
    value = tensor.rows == 1 ? 1 + unit / 8 : unit * deviation;
  }
  encode_weights(tensor.type, values, out);
}

}  // namespace hearth
