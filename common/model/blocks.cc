#include "common/model/blocks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "common/base/error.h"
#include "common/model/groups.h"

namespace hearth {
namespace {

constexpr size_t kHalfBlock = kGroup / 2;
constexpr size_t kBlockScaleBytes = 2;

// Calls `visit` with each of `count` groups and its number.
template <typename Visit>
void for_each_group(WeightType type, const std::byte* blocks, size_t count, Visit visit) {
  std::array<CodedGroup, 64> groups;
  for (size_t first = 0; first < count; first += groups.size()) {
    const auto some = std::span(groups).first(std::min(groups.size(), count - first));
    unpack_groups(type, blocks + info(type).bytes(first * kGroup), some);
    for (size_t i = 0; i < some.size(); ++i) visit(some[i], first + i);
  }
}

template <WeightType kType>
void decode_codes(const std::byte* blocks, std::span<float> values) {
  for_each_group(kType, blocks, values.size() / kGroup, [&](const CodedGroup& group, size_t i) {
    group.decode(coding_of(kType), &values[i * kGroup]);
  });
}

// In integers, which is several times faster than decoding.
template <WeightType kType>
float code_squares(const CodedGroup& group) {
  constexpr Coding kCoding = coding_of(kType);
  constexpr size_t kRun = kGroup / kCoding.halves();
  double total = 0;
  for (unsigned half = 0; half < kCoding.halves(); ++half) {
    int sum = 0;
    int squares = 0;
#pragma GCC unroll 1  // Unrolled first, it would not become a vector dot product.
    for (size_t i = 0; i < kRun; ++i) {
      const auto value = static_cast<int16_t>(kCoding.value(group.codes[half * kRun + i]));
      sum += value;
      squares += value * value;
    }
    const Scaling scaling = group.scales.scaling(kCoding, half);
    const double scale = scaling.scale;
    const double minimum = scaling.minimum;
    total += scale * scale * squares;
    if (kCoding.minimums) total += minimum * (minimum * kRun - 2 * scale * sum);
  }
  return static_cast<float>(total);
}

float value_squares(WeightType type, std::span<const std::byte> run) {
  std::array<float, kGroup> values{};
  decode_weights(type, run, values);
  for (float& value : values) value *= value;
  return std::reduce(values.begin(), values.end());
}

// The first of the values that lie farthest from zero.
float extreme_of(const float* values) {
  float extreme = 0;
  for (size_t i = 0; i < kGroup; ++i) {
    if (!(std::abs(values[i]) <= kLargestHalf)) {
      bad_input("the model holds the weight {}, which cannot be quantized", values[i]);
    }
    if (std::abs(values[i]) > std::abs(extreme)) extreme = values[i];
  }
  return extreme;
}

// Stores the scale and returns its inverse.
float store_scale(float scale, std::byte* block) {
  store_bits(float_to_half(scale), block);
  return std::isnormal(scale) ? 1 / scale : 0;
}

void encode_q8(const float* values, std::byte* block) {
  const float inverse = store_scale(std::abs(extreme_of(values)) / 127, block);
  for (size_t i = 0; i < kGroup; ++i) {
    // Halves round away from zero. The float just below 0.5 keeps 0.49999997 from reaching 1.
    const float scaled = values[i] * inverse;
    const auto code = static_cast<int>(scaled + std::copysign(0.49999997F, scaled));
    block[kBlockScaleBytes + i] = static_cast<std::byte>(code);
  }
}

void encode_q4(const float* values, std::byte* block) {
  // The extreme takes code 0, the one with no counterpart on the other side of zero.
  const float inverse = store_scale(extreme_of(values) / -8, block);
  const auto code = [&](size_t i) {
    return std::min(15, static_cast<int>(values[i] * inverse + 8.5F));
  };
  for (size_t i = 0; i < kHalfBlock; ++i) {
    block[kBlockScaleBytes + i] = static_cast<std::byte>(code(i) | code(i + kHalfBlock) << 4);
  }
}

// An exponent of all ones carries into the top bit. With no early exit, this becomes vector code.
template <typename Bits, Bits kExponent>
bool exponents_are_finite(const std::byte* first, size_t count, size_t stride = sizeof(Bits)) {
  constexpr Bits kStep = kExponent & -kExponent;
  Bits carries = 0;
  for (size_t i = 0; i < count; ++i) {
    Bits bits = 0;
    std::memcpy(&bits, first + i * stride, sizeof(bits));
    carries |= (bits & kExponent) + kStep;
  }
  return carries < kExponent + kStep;
}

// Above this exponent, MXFP4's largest value overflows a float.
bool powers_are_finite(const std::byte* first, size_t count, size_t stride) {
  constexpr std::byte kLargestExponent{252};
  std::byte largest{};
  for (size_t i = 0; i < count; ++i) largest = std::max(largest, first[i * stride]);
  return largest <= kLargestExponent;
}

}  // namespace

bool all_finite(WeightType type, std::span<const std::byte> blocks) {
  constexpr uint16_t kHalfExponent = 0x7C00;
  const WeightTypeInfo& format = info(type);
  const size_t count = blocks.size() / format.block_bytes;
  const std::byte* first = blocks.data() + format.factor_offset;
  switch (type) {
    case WeightType::kF32: return exponents_are_finite<uint32_t, 0x7F800000>(first, count);
    case WeightType::kBF16: return exponents_are_finite<uint16_t, 0x7F80>(first, count);
    case WeightType::kF16: return exponents_are_finite<uint16_t, kHalfExponent>(first, count);
    case WeightType::kMXFP4: return powers_are_finite(first, count, format.block_bytes);
    default: break;
  }
  const auto factors_are_finite = [&](const std::byte* factor) {
    return exponents_are_finite<uint16_t, kHalfExponent>(factor, count, format.block_bytes);
  };
  return factors_are_finite(first) &&
         (!coding_of(type).minimums || factors_are_finite(first + kBlockScaleBytes));
}

void decode_weights(WeightType type, std::span<const std::byte> blocks, std::span<float> values) {
  const std::byte* in = blocks.data();
  float* out = values.data();
  const size_t count = values.size();
  switch (type) {
    case WeightType::kF32: std::memcpy(out, in, values.size_bytes()); break;
    case WeightType::kF16:
      for (size_t i = 0; i < count; ++i) out[i] = half_to_float(load_bits(in + 2 * i));
      break;
    case WeightType::kBF16:
      for (size_t i = 0; i < count; ++i) out[i] = bfloat_to_float(load_bits(in + 2 * i));
      break;
    default:
      with_type(type, [&](auto constant) {
        if constexpr (!is_float(constant)) decode_codes<constant>(in, values);
      });
  }
}

void block_squares(WeightType type, std::span<const std::byte> blocks, std::span<float> squares) {
  with_type(type, [&](auto constant) {
    constexpr WeightType kType = decltype(constant)::value;
    if constexpr (is_float(kType)) {
      for (size_t i = 0; i < squares.size(); ++i) {
        squares[i] = value_squares(kType, blocks.subspan(code_bytes(kType, i * kGroup)));
      }
    } else {
      for_each_group(kType, blocks.data(), squares.size(), [&](const CodedGroup& group, size_t i) {
        squares[i] = code_squares<kType>(group);
      });
    }
  });
}

void encode_weights(WeightType type, std::span<const float> values, std::span<std::byte> blocks) {
  const float* in = values.data();
  std::byte* out = blocks.data();
  const size_t count = values.size();
  const size_t step = info(type).block_bytes;
  switch (type) {
    case WeightType::kF32: std::memcpy(out, in, values.size_bytes()); break;
    case WeightType::kF16:
      for (size_t i = 0; i < count; ++i) store_bits(float_to_half(in[i]), out + 2 * i);
      break;
    case WeightType::kBF16:
      for (size_t i = 0; i < count; ++i) store_bits(float_to_bfloat(in[i]), out + 2 * i);
      break;
    case WeightType::kQ8_0:
      for (size_t i = 0; i < count; i += kGroup, out += step) encode_q8(in + i, out);
      break;
    case WeightType::kQ4_0:
      for (size_t i = 0; i < count; i += kGroup, out += step) encode_q4(in + i, out);
      break;
    default: bad_input("weights cannot be quantized to {} at load", info(type).name);
  }
}

}  // namespace hearth
