#include "common/kernels/packing.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "common/model/blocks.h"
#include "common/model/grid_blocks.h"

namespace hearth {
namespace {

std::byte* writable(const std::byte* address) { return const_cast<std::byte*>(address); }

// The kBits bits from kFrom on of 32 codes, as words that lie `word_stride` bytes apart.
template <unsigned kBits, unsigned kFrom>
void write_plane(const uint8_t* codes, std::byte* plane, size_t word_stride) {
  if constexpr (kBits > 0) {
    constexpr uint32_t kMask = 0x01010101U * ((1U << kBits) - 1);
    std::array<uint32_t, kGroupQuads> quads;
    std::memcpy(quads.data(), codes, kGroup);
    for (unsigned k = 0; k < kBits; ++k) {
      uint32_t word = 0;
      for (unsigned shift = 0; shift < 8; shift += kBits) {
        word |= (quads[k + shift] >> kFrom & kMask) << shift;
      }
      std::memcpy(plane + k * word_stride, &word, sizeof(word));
    }
  }
}

template <WeightType kType>
void write_codes(const uint8_t* codes, std::byte* low, std::byte* high, size_t word_stride) {
  constexpr Coding kCoding = coding_of(kType);
  write_plane<kCoding.low_bits(), 0>(codes, low, word_stride);
  write_plane<kCoding.high_bits(), kCoding.low_bits()>(codes, high, word_stride);
}

// Calls `visit` with the groups of each tile of a row, and the number of the first.
template <typename Visit>
void for_each_tile(WeightType type, const std::byte* source, size_t columns, Visit visit) {
  constexpr size_t kTilesAtOnce = 8;
  std::array<CodedGroup, kTilesAtOnce * kTileGroups> groups;
  for (size_t first = 0; first < columns / kGroup; first += groups.size()) {
    const size_t count = std::min(groups.size(), columns / kGroup - first);
    unpack_groups(type, source + info(type).bytes(first * kGroup), {groups.data(), count});
    for (size_t i = 0; i < count; i += kTileGroups) {
      visit(std::span<const CodedGroup>(&groups[i], std::min(kTileGroups, count - i)), first + i);
    }
  }
}

template <WeightType kType>
void tile_row(const RowMatrix matrix, std::byte* row, const std::byte* source) {
  static constexpr Coding kCoding = coding_of(kType);
  constexpr size_t kGroupBytes = code_bytes(kType, kGroup);
  std::byte* sub_scales = row + matrix.sub_scale_offset();
  const std::array factors = {row + matrix.factor_offset(0), row + matrix.factor_offset(1)};
  for_each_tile(kType, source, matrix.columns, [&](std::span<const CodedGroup> tile, size_t first) {
    const size_t word_stride = 4 * tile.size();
    for (size_t lane = 0; lane < tile.size(); ++lane) {
      std::byte* low = row + first * kGroupBytes + 4 * lane;
      write_codes<kType>(tile[lane].codes.data(), low, low + kCoding.low_bits() * word_stride,
                         word_stride);
      const GroupScales& scales = tile[lane].scales;
      std::memcpy(sub_scales + (first + lane) * kCoding.sub_scale_bytes(), &scales.sub_scales,
                  kCoding.sub_scale_bytes());
      const size_t block = (first + lane) / kCoding.block_groups() * sizeof(uint16_t);
      if (kCoding.factors() > 0) store_bits(scales.factor, factors[0] + block);
      if (kCoding.minimums) store_bits(scales.minimum_factor, factors[1] + block);
    }
  });
}

template <WeightType kType>
void write_grid(const PackedGrid& group, std::byte* words, size_t word_stride, std::byte* extras,
                std::byte* factor) {
  constexpr Coding kCoding = coding_of(kType);
  for (size_t k = 0; k < kCoding.bits; ++k)
    std::memcpy(words + k * word_stride, &group.words[k], 4);
  std::memcpy(extras, &group.extras, kCoding.sub_scale_bytes());
  store_bits(group.factor, factor);
}

template <WeightType kType>
void tile_grid_row(const RowMatrix matrix, std::byte* row, const std::byte* source) {
  constexpr size_t kExtraBytes = coding_of(kType).sub_scale_bytes();
  const size_t block_bytes = info(kType).block_bytes;
  std::byte* extras = row + matrix.sub_scale_offset();
  std::byte* factors = row + matrix.factor_offset();
  for (size_t tile = 0; tile < matrix.columns / kTile; ++tile, source += block_bytes) {
    for (size_t g = 0; g < kTileGroups; ++g, extras += kExtraBytes) {
      write_grid<kType>(PackedGrid::of(kType, source, g),
                        row + code_bytes(kType, tile * kTile) + 4 * g, 4 * kTileGroups, extras,
                        factors + 2 * tile);
    }
  }
}

// 32 columns of a neuron's row.
template <WeightType kType>
void write_strip(const DownMatrix& matrix, size_t neuron, size_t column, const uint8_t* codes) {
  constexpr Coding kCoding = coding_of(kType);
  std::byte* row = writable(matrix.row(neuron));
  write_codes<kType>(codes, row + column * kCoding.low_bits() / 8,
                     row + matrix.rest_offset() + column * kCoding.high_bits() / 8, 4);
}

// 32 by 32.
template <typename T>
using Square = std::array<T, kGroup * kGroup>;

// A perfect shuffle rotates the bits of an index by one; five of them swap row and column.
// Compilers turn each into vector interleaves.
template <typename T>
void transpose(Square<T>& square) {
  constexpr size_t kHalf = kGroup * kGroup / 2;
  for (size_t turned = 1; turned < kGroup; turned *= 2) {
    const Square<T> before = square;
    for (size_t i = 0; i < kHalf; ++i) {
      square[2 * i] = before[i];
      square[2 * i + 1] = before[kHalf + i];
    }
  }
}

struct ColumnJob {
  std::span<const uint32_t> neurons;
  size_t column;
  const std::byte* source;
  size_t source_stride;
};

template <typename T>
void transpose_floats(const DownMatrix& matrix, const ColumnJob& job) {
  constexpr size_t kStripBytes = kGroup * sizeof(T);
  Square<T> square;
  for (size_t group = 0; group < matrix.groups; ++group) {
    const size_t first = matrix.group_starts[group];
    const std::byte* source = job.source + job.neurons[first] / kGroup * kStripBytes;
    for (size_t i = 0; i < kGroup; ++i) {
      std::memcpy(&square[i * kGroup], source + i * job.source_stride, kStripBytes);
    }
    transpose(square);
    for (size_t i = first; i < matrix.group_starts[group + 1]; ++i) {
      std::memcpy(writable(matrix.row(i)) + job.column * sizeof(T),
                  &square[job.neurons[i] % kGroup * kGroup], kStripBytes);
    }
  }
}

template <WeightType kType>
void transpose_codes(const DownMatrix matrix, const ColumnJob& job) {
  constexpr Coding kCoding = coding_of(kType);
  std::array<std::array<CodedGroup, kTileGroups>, kGroup> tiles;  // One of each of the file's rows.
  size_t unpacked = SIZE_MAX;
  const size_t file_groups = job.source_stride / info(kType).block_bytes * kCoding.block_groups();
  Square<uint8_t> square;
  for (size_t group = 0; group < matrix.groups; ++group) {
    const size_t first = matrix.group_starts[group];
    const size_t in_file = job.neurons[first] / kGroup;
    if (const size_t tile = in_file / kTileGroups; tile != std::exchange(unpacked, tile)) {
      const std::byte* source = job.source + info(kType).bytes(tile * kTile);
      const size_t count = std::min(kTileGroups, file_groups - tile * kTileGroups);
      for (size_t i = 0; i < kGroup; ++i) {
        unpack_groups(kType, source + i * job.source_stride, {tiles[i].data(), count});
      }
    }
    std::byte* sub_scales = writable(matrix.sub_scales(group));
    std::byte* factors = writable(matrix.factors(matrix.block(group)));
    for (size_t i = 0; i < kGroup; ++i) {
      const auto& [codes, scales] = tiles[i][in_file % kTileGroups];
      const size_t column = job.column + i;
      std::memcpy(&square[i * kGroup], codes.data(), kGroup);
      std::memcpy(sub_scales + column * kCoding.sub_scale_bytes(), &scales.sub_scales,
                  kCoding.sub_scale_bytes());
      if (kCoding.factors() > 0) store_bits(scales.factor, factors + 2 * column);
      if (kCoding.minimums)
        store_bits(scales.minimum_factor, factors + 2 * (matrix.width + column));
    }
    transpose(square);
    for (size_t i = first; i < matrix.group_starts[group + 1]; ++i) {
      write_strip<kType>(matrix, i, job.column, &square[job.neurons[i] % kGroup * kGroup]);
    }
  }
}

template <WeightType kType>
void transpose_grids(const DownMatrix matrix, const ColumnJob& job) {
  const size_t block_bytes = info(kType).block_bytes;
  for (size_t group = 0; group < matrix.groups; ++group) {
    const size_t in_file = job.neurons[matrix.group_starts[group]] / kGroup;
    const std::byte* block = job.source + in_file / kTileGroups * block_bytes;
    std::byte* words = writable(matrix.sub_scales(group));
    std::byte* factors = writable(matrix.factors(matrix.block(group)));
    for (size_t column = job.column; column < job.column + kGroup;
         ++column, block += job.source_stride) {
      write_grid<kType>(PackedGrid::of(kType, block, in_file % kTileGroups), words + 4 * column,
                        4 * matrix.width,
                        words + matrix.grid_bytes() + column * coding_of(kType).sub_scale_bytes(),
                        factors + 2 * column);
    }
  }
}

}  // namespace

void pack_row(const RowMatrix& matrix, size_t row, const std::byte* source) {
  std::byte* target = writable(matrix.row(row));
  with_type(matrix.type, [&](auto type) {
    constexpr WeightType kType = decltype(type)::value;
    if constexpr (is_float(kType)) {
      std::memcpy(target, source, matrix.stride());
    } else if constexpr (coding_of(kType).has_grid()) {
      tile_grid_row<kType>(typed<kType>(matrix), target, source);
    } else {
      tile_row<kType>(typed<kType>(matrix), target, source);
    }
  });
}

void pack_neuron(const DownMatrix& matrix, size_t neuron, const std::byte* source) {
  std::byte* row = writable(matrix.row(neuron));
  if (is_float(matrix.type)) {
    std::memcpy(row, source, matrix.stride());
    return;
  }
  // These types' blocks are a factor, and then codes that are already a plane.
  const size_t plane_bytes = code_bytes(matrix.type, kGroup);
  for (size_t block = 0; block < matrix.width / kGroup; ++block, source += 2 + plane_bytes) {
    std::memcpy(row + matrix.rest_offset() + 2 * block, source, 2);
    std::memcpy(row + block * plane_bytes, source + 2, plane_bytes);
  }
}

void pack_columns(const DownMatrix& matrix, std::span<const uint32_t> neurons, size_t first_column,
                  const std::byte* source, size_t source_stride) {
  const ColumnJob job{neurons, first_column, source, source_stride};
  with_type(matrix.type, [&](auto type) {
    constexpr WeightType kType = decltype(type)::value;
    if constexpr (is_float(kType)) {
      using Bits = std::conditional_t<kType == WeightType::kF32, uint32_t, uint16_t>;
      transpose_floats<Bits>(matrix, job);
    } else if constexpr (coding_of(kType).has_grid()) {
      transpose_grids<kType>(typed<kType>(matrix), job);
    } else {
      transpose_codes<kType>(typed<kType>(matrix), job);
    }
  });
}

}  // namespace hearth
