#include "common/model/grid_blocks.h"

#include <cstring>

#include "common/model/blocks.h"
#include "common/model/grids.h"

// GGUF's blocks of the grid types. Offsets count bytes from the end of a block's factor.
namespace hearth {
namespace {

uint32_t load_word(const uint8_t* bytes) {
  uint32_t word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  return word;
}

// From eight signs to the low bit of their nibbles in a run.
constexpr auto kSpreadSigns = [] {
  std::array<uint32_t, 256> spread{};
  for (uint32_t signs = 0; signs < spread.size(); ++signs) {
    for (unsigned i = 0; i < 8; ++i) spread[signs] |= (signs >> i & 1) << (i % 4 * 8 + i / 4 * 4);
  }
  return spread;
}();

// From `bits` signs for each run, end to end. Above runs of seven lie four more bits, which stay.
uint32_t sign_word(uint32_t stored, unsigned bits) {
  uint32_t word = bits == 7 ? stored & 0xF0000000 : 0;
  for (unsigned run = 0; run < kGroupRuns; ++run)
    word |= kSpreadSigns[stored >> run * bits & ((1U << bits) - 1)] << run;
  return word;
}

// Each run is nine bits of index and seven of signs.
PackedGrid read_iq2_xs(const uint8_t* data, unsigned g) {
  uint32_t indices = 0;
  uint32_t rest = 0;
  for (unsigned run = 0; run < kGroupRuns; ++run) {
    const uint32_t stored = load_bits(data + 8 * g + 2 * run);
    indices |= (stored & 255) << 8 * run;
    rest |= stored >> 9 << 7 * run | (stored >> 8 & 1) << (28 + run);
  }
  return {{indices, sign_word(rest, 7)}, data[64 + g]};
}

PackedGrid read_grid_group(WeightType type, const uint8_t* data, unsigned g) {
  const auto word = [&](unsigned offset) { return load_word(data + offset); };
  const auto extras = [](unsigned scales, unsigned high) {
    return static_cast<uint16_t>(scales | high << 8);
  };
  switch (type) {
    case WeightType::kIQ2_XXS: return {{word(8 * g), sign_word(word(8 * g + 4), 7)}};
    case WeightType::kIQ2_XS: return read_iq2_xs(data, g);
    case WeightType::kIQ2_S:
      return {{word(4 * g), sign_word(word(32 + 4 * g), 8)}, extras(data[72 + g], data[64 + g])};
    case WeightType::kIQ3_XXS:
      return {{word(8 * g), word(8 * g + 4), sign_word(word(64 + 4 * g), 7)}};
    default:
      return {{word(8 * g), word(8 * g + 4), sign_word(word(72 + 4 * g), 8)},
              extras(data[104 + g / 2] >> g % 2 * 4 & 15, data[64 + g])};
  }
}

}  // namespace

PackedGrid PackedGrid::of(WeightType type, const std::byte* block, unsigned g) {
  PackedGrid group = read_grid_group(type, reinterpret_cast<const uint8_t*>(block) + 2, g);
  group.factor = load_bits(block);
  return group;
}

CodedGroup PackedGrid::coded(const Coding& coding) const {
  const GridGroup group{words[coding.bits - 1], extras};
  CodedGroup result{.scales = {factor, 0, static_cast<uint16_t>(group.sub_scales(coding))}};
  for (unsigned number = 0; number < kGroupRuns; ++number) {
    const uint32_t run =
        group.run(coding, kGrids.data(), words[GridGroup::index_word(coding, number)], number);
    const std::array quads = {run & 0x0F0F0F0FU, run >> 4 & 0x0F0F0F0FU};
    std::memcpy(&result.codes[8 * number], quads.data(), sizeof(quads));
  }
  return result;
}

}  // namespace hearth
