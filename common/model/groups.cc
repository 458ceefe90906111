#include "common/model/groups.h"

#include <cstring>

#include "common/model/blocks.h"
#include "common/model/grid_blocks.h"

// GGUF's block formats. Offsets count bytes from the start of a block, and `g` is a group's number
// within it.
namespace hearth {
namespace {

using Codes = std::array<uint8_t, kGroup>;

// The field of kBits bits at `shift` in each of 32 bytes, moved up to bit kTo.
template <unsigned kBits, unsigned kTo>
void add_field(const uint8_t* bytes, unsigned shift, Codes& codes) {
  constexpr uint64_t kMask = 0x0101010101010101U * ((1U << kBits) - 1);
  std::array<uint64_t, kGroup / 8> source;
  std::array<uint64_t, kGroup / 8> target;
  std::memcpy(source.data(), bytes, kGroup);
  std::memcpy(target.data(), codes.data(), kGroup);
  for (size_t i = 0; i < target.size(); ++i) target[i] |= (source[i] >> shift & kMask) << kTo;
  std::memcpy(codes.data(), target.data(), kGroup);
}

// Byte i holds code i in its low half, and code i + 16 in its high half.
Codes split_nibbles(const uint8_t* bytes) {
  Codes codes;
  for (size_t i = 0; i < kGroup / 2; ++i) {
    codes[i] = bytes[i] & 15;
    codes[i + kGroup / 2] = bytes[i] >> 4;
  }
  return codes;
}

// Bit i of four bytes is the top bit of code i.
void add_fifth_bits(const uint8_t* bytes, Codes& codes) {
  std::array<uint64_t, kGroup / 8> spread;
  for (size_t i = 0; i < spread.size(); ++i) {
    // Byte k keeps bit k, and the sum carries that into its top bit.
    spread[i] = (bytes[i] * 0x0101010101010101U & 0x8040201008040201U) + 0x7F7F7F7F7F7F7F7FU;
  }
  add_field<1, 4>(reinterpret_cast<const uint8_t*>(spread.data()), 7, codes);
}

// Twelve bytes hold eight scales and eight minimums of 6 bits. Bytes 0 to 7 have those of groups 0
// to 3 whole, and in their top bits those of the others, whose low bits fill the rest.
unsigned scale_and_minimum(const uint8_t* bytes, unsigned g) {
  if (g < 4) return (bytes[g] & 63) | (bytes[g + 4] & 63) << 8;
  const unsigned scale = (bytes[g + 4] & 15) | bytes[g - 4] >> 6 << 4;
  const unsigned minimum = bytes[g + 4] >> 4 | bytes[g] >> 6 << 4;
  return scale | minimum << 8;
}

// From the low 4 bits and the high 2 of a scale that is stored 32 too large, as a signed byte.
unsigned six_bit_scale(unsigned low, unsigned high) {
  return (((low & 15) | (high & 3) << 4) - 32) & 255;
}

unsigned q3_scale(const uint8_t* bytes, unsigned i) {
  return six_bit_scale(bytes[i % 8] >> i / 8 * 4, bytes[8 + i % 4] >> i / 4 * 2);
}

template <WeightType kType>
Codes read_codes(const uint8_t* block, unsigned g) {
  constexpr Coding kCoding = coding_of(kType);
  Codes codes{};
  if constexpr (kType == WeightType::kQ8_0) {
    std::memcpy(codes.data(), block + 2, kGroup);
  } else if constexpr (kType == WeightType::kMXFP4) {
    codes = split_nibbles(block + 1);
  } else if constexpr (kCoding.block_groups() == 1) {
    const uint8_t* after_factors = block + 2 * kCoding.factors();
    codes = split_nibbles(after_factors + 4 * kCoding.high_bits());
    if constexpr (kCoding.bits == 5) add_fifth_bits(after_factors, codes);
  } else if constexpr (kType == WeightType::kIQ4_XS) {
    codes = split_nibbles(block + 8 + 16 * g);
  } else if constexpr (kType == WeightType::kQ2_K) {
    add_field<2, 0>(block + 16 + g / 4 * 32, g % 4 * 2, codes);
  } else if constexpr (kType == WeightType::kQ3_K) {
    add_field<2, 0>(block + 32 + g / 4 * 32, g % 4 * 2, codes);
    add_field<1, 2>(block, g, codes);
  } else if constexpr (kType == WeightType::kQ4_K) {
    add_field<4, 0>(block + 16 + g / 2 * 32, g % 2 * 4, codes);
  } else if constexpr (kType == WeightType::kQ5_K) {
    add_field<4, 0>(block + 48 + g / 2 * 32, g % 2 * 4, codes);
    add_field<1, 4>(block + 16, g, codes);
  } else if constexpr (kType == WeightType::kQ6_K) {
    add_field<4, 0>(block + g / 4 * 64 + g % 2 * 32, g % 4 / 2 * 4, codes);
    add_field<2, 4>(block + 128 + g / 4 * 32, g % 4 * 2, codes);
  }
  return codes;
}

unsigned read_sub_scales(WeightType type, const uint8_t* block, unsigned g) {
  switch (type) {
    case WeightType::kMXFP4: return block[0];
    case WeightType::kQ2_K: return load_bits(block + 2 * g);
    case WeightType::kQ3_K:
      return q3_scale(block + 96, 2 * g) | q3_scale(block + 96, 2 * g + 1) << 8;
    case WeightType::kQ4_K:
    case WeightType::kQ5_K: return scale_and_minimum(block + 4, g);
    case WeightType::kQ6_K: return load_bits(block + 192 + 2 * g);
    case WeightType::kIQ4_XS:
      return six_bit_scale(block[4 + g / 2] >> g % 2 * 4, load_bits(block + 2) >> 2 * g);
    default: return 0;
  }
}

template <WeightType kType>
void unpack_blocks(const uint8_t* block, std::span<CodedGroup> groups) {
  constexpr Coding kCoding = coding_of(kType);
  // Q4_1 and Q5_1 add their offset, where the K types subtract a minimum.
  constexpr uint16_t kMinimumSign = kCoding.block_groups() == 1 ? 0x8000 : 0;
  const WeightTypeInfo format = info(kType);
  for (size_t first = 0; first < groups.size(); first += kCoding.block_groups()) {
    GroupScales scales{load_bits(block + format.factor_offset)};
    if (kCoding.minimums) {
      scales.minimum_factor = load_bits(block + format.factor_offset + 2) ^ kMinimumSign;
    }
    for (unsigned g = 0; g < kCoding.block_groups(); ++g) {
      scales.sub_scales = read_sub_scales(kType, block, g);
      groups[first + g] = {read_codes<kType>(block, g), scales};
    }
    block += format.block_bytes;
  }
}

}  // namespace

void unpack_groups(WeightType type, const std::byte* blocks, std::span<CodedGroup> groups) {
  with_type(type, [&](auto constant) {
    constexpr WeightType kType = decltype(constant)::value;
    if constexpr (constexpr Coding kCoding = coding_of(kType); kCoding.has_grid()) {
      const size_t block_bytes = info(kType).block_bytes;
      for (size_t i = 0; i < groups.size(); ++i) {
        const std::byte* block = blocks + i / kCoding.block_groups() * block_bytes;
        groups[i] = PackedGrid::of(kType, block, i % kCoding.block_groups()).coded(kCoding);
      }
    } else if constexpr (!is_float(kType)) {
      unpack_blocks<kType>(reinterpret_cast<const uint8_t*>(blocks), groups);
    }
  });
}

}  // namespace hearth
