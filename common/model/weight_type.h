#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>

namespace hearth {

// How a file stores weights. The numbers are GGUF's, and the worker protocol's.
enum class WeightType : uint32_t {
  kF32 = 0,
  kF16 = 1,
  kQ4_0 = 2,
  kQ4_1 = 3,
  kQ5_0 = 6,
  kQ5_1 = 7,
  kQ8_0 = 8,
  kQ2_K = 10,
  kQ3_K = 11,
  kQ4_K = 12,
  kQ5_K = 13,
  kQ6_K = 14,
  kIQ2_XXS = 16,
  kIQ2_XS = 17,
  kIQ3_XXS = 18,
  kIQ4_NL = 20,
  kIQ3_S = 21,
  kIQ2_S = 22,
  kIQ4_XS = 23,
  kBF16 = 30,
  kMXFP4 = 39,
};

// Every type of codes is made of groups of this many weights. Model widths are multiples of it.
inline constexpr size_t kGroup = 32;

// A row is a run of blocks. A float is a block of one weight.
struct WeightTypeInfo {
  WeightType type;
  std::string_view name;
  size_t block_weights;
  size_t block_bytes;
  size_t factor_offset = 0;  // Of a block's F16 factor. That of its minimums, if any, follows.

  bool quantized() const { return block_weights > 1; }
  size_t bytes(size_t weights) const { return weights / block_weights * block_bytes; }
};

inline constexpr std::array<WeightTypeInfo, 21> kWeightTypes = {{
    {WeightType::kF32, "F32", 1, 4},
    {WeightType::kF16, "F16", 1, 2},
    {WeightType::kBF16, "BF16", 1, 2},
    {WeightType::kQ8_0, "Q8_0", 32, 34},
    {WeightType::kQ4_0, "Q4_0", 32, 18},
    {WeightType::kQ4_1, "Q4_1", 32, 20},
    {WeightType::kQ5_0, "Q5_0", 32, 22},
    {WeightType::kQ5_1, "Q5_1", 32, 24},
    {WeightType::kQ2_K, "Q2_K", 256, 84, 80},
    {WeightType::kQ3_K, "Q3_K", 256, 110, 108},
    {WeightType::kQ4_K, "Q4_K", 256, 144},
    {WeightType::kQ5_K, "Q5_K", 256, 176},
    {WeightType::kQ6_K, "Q6_K", 256, 210, 208},
    {WeightType::kIQ4_NL, "IQ4_NL", 32, 18},
    {WeightType::kIQ4_XS, "IQ4_XS", 256, 136},
    {WeightType::kIQ2_XXS, "IQ2_XXS", 256, 66},
    {WeightType::kIQ2_XS, "IQ2_XS", 256, 74},
    {WeightType::kIQ2_S, "IQ2_S", 256, 82},
    {WeightType::kIQ3_XXS, "IQ3_XXS", 256, 98},
    {WeightType::kIQ3_S, "IQ3_S", 256, 110},
    {WeightType::kMXFP4, "MXFP4", 32, 17},
}};

// Null if Hearth does not read the type with this GGUF number.
const WeightTypeInfo* find_weight_type(uint32_t number);
const WeightTypeInfo& info(WeightType type);

constexpr bool is_float(WeightType type) {
  return type == WeightType::kF32 || type == WeightType::kF16 || type == WeightType::kBF16;
}

// Calls `action` with the type as a std::integral_constant.
template <size_t kIndex = 0, typename Action>
void with_type(WeightType type, Action action) {
  constexpr WeightType kType = kWeightTypes[kIndex].type;
  if (type == kType) return action(std::integral_constant<WeightType, kType>());
  if constexpr (kIndex + 1 < kWeightTypes.size()) with_type<kIndex + 1>(type, action);
}

}  // namespace hearth
