#include "common/kernels/weight_loader.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "common/base/arithmetic.h"
#include "common/model/blocks.h"

namespace hearth {
namespace {

static_assert(kGroup == kBlockWeights);

// Rows of a file that one task reads. For `down` they make a cache line of each 4-bit neuron.
constexpr size_t kRowsPerRead = 128;

template <Coding kCoding>
void tile_row(const std::byte* blocks, size_t groups, std::byte* row) {
  constexpr size_t kCodeBytes = code_bytes(kCoding, kGroup);
  std::byte* scales = row + groups * kCodeBytes;
  for (size_t first = 0; first < groups; first += kTileGroups) {
    const size_t lanes = std::min(kTileGroups, groups - first);
    for (size_t lane = 0; lane < lanes; ++lane, blocks += kBlockScaleBytes + kCodeBytes) {
      std::memcpy(scales + (first + lane) * kBlockScaleBytes, blocks, kBlockScaleBytes);
      for (size_t word = 0; word < kCodeBytes / 4; ++word) {
        std::memcpy(row + first * kCodeBytes + (word * lanes + lane) * 4,
                    blocks + kBlockScaleBytes + word * 4, 4);
      }
    }
  }
}

void pack_row(const RowMatrix& matrix, const std::byte* source, std::byte* row) {
  const size_t groups = matrix.columns / kGroup;
  if (matrix.coding == Coding::kLinear4) return tile_row<Coding::kLinear4>(source, groups, row);
  if (matrix.coding == Coding::kLinear8) return tile_row<Coding::kLinear8>(source, groups, row);
  std::memcpy(row, source, matrix.stride());
}

// A perfect shuffle rotates the bits of an index by one; enough of them swap row and column.
// Compilers turn each into vector interleaves.
template <typename T, size_t kSide>
void transpose(std::array<T, kSide * kSide>& square) {
  constexpr size_t kHalf = kSide * kSide / 2;
  for (size_t turned = 1; turned < kSide; turned *= 2) {
    const std::array<T, kSide* kSide> before = square;
    for (size_t i = 0; i < kHalf; ++i) {
      square[2 * i] = before[i];
      square[2 * i + 1] = before[kHalf + i];
    }
  }
}

// 32 neurons by 32 columns, by neuron.
using Patch = std::array<std::byte, code_bytes(Coding::kF32, kGroup* kGroup)>;

template <typename T>
void transpose_patch(const std::byte* source, size_t source_stride, Patch& patch) {
  std::array<T, kGroup * kGroup> square;
  for (size_t i = 0; i < kGroup; ++i) {
    std::memcpy(&square[i * kGroup], source + i * source_stride, kGroup * sizeof(T));
  }
  transpose<T, kGroup>(square);
  std::memcpy(patch.data(), square.data(), sizeof(square));
}

// A byte of the file pairs neurons k and k + 16; a byte of ours pairs columns i and i + 16.
void transpose_nibble_patch(const std::byte* source, size_t source_stride, Patch& patch) {
  constexpr size_t kSide = kGroup / 2;
  std::array<uint8_t, kSide * kSide> front;
  std::array<uint8_t, kSide * kSide> back;
  for (size_t i = 0; i < kSide; ++i) {
    std::memcpy(&front[i * kSide], source + i * source_stride, kSide);
    std::memcpy(&back[i * kSide], source + (i + kSide) * source_stride, kSide);
  }
  for (size_t i = 0; i < front.size(); ++i) {
    const uint8_t differing = (front[i] >> 4 ^ back[i]) & 15;
    front[i] ^= differing << 4;
    back[i] ^= differing;
  }
  transpose<uint8_t, kSide>(front);
  transpose<uint8_t, kSide>(back);
  std::memcpy(patch.data(), front.data(), front.size());
  std::memcpy(patch.data() + front.size(), back.data(), back.size());
}

struct DownTarget {
  const DownMatrix& matrix;  // Its group_starts are in RAM.
  std::span<const uint32_t> neurons;
  std::byte* codes;
  uint16_t* scales;
};

// `rows` are the file's, so each is a column of ours, from `first_column` on.
template <Coding kCoding>
void transpose_rows(const DownTarget& target, std::span<const std::byte> rows, size_t row_bytes,
                    size_t first_column) {
  constexpr size_t kCodeBytes = code_bytes(kCoding, kGroup);
  constexpr size_t kScaleBytes = is_float(kCoding) ? 0 : kBlockScaleBytes;
  const DownMatrix& matrix = target.matrix;
  const size_t stride = matrix.stride();
  Patch patch;
  for (size_t group = 0; group < matrix.groups; ++group) {
    const size_t first = matrix.group_starts[group];
    const size_t end = matrix.group_starts[group + 1];
    const size_t block_offset = target.neurons[first] / kGroup * (kScaleBytes + kCodeBytes);
    for (size_t row = 0; row * row_bytes < rows.size(); row += kGroup) {
      const std::byte* block = rows.data() + row * row_bytes + block_offset;
      const size_t column = first_column + row;
      if constexpr (kCoding == Coding::kLinear4) {
        transpose_nibble_patch(block + kScaleBytes, row_bytes, patch);
      } else if constexpr (kCoding == Coding::kLinear8) {
        transpose_patch<uint8_t>(block + kScaleBytes, row_bytes, patch);
      } else {
        using Bits = std::conditional_t<kCoding == Coding::kF32, uint32_t, uint16_t>;
        transpose_patch<Bits>(block, row_bytes, patch);
      }
      for (size_t i = first; i < end; ++i) {
        std::memcpy(target.codes + i * stride + code_bytes(kCoding, column),
                    &patch[target.neurons[i] % kGroup * kCodeBytes], kCodeBytes);
      }
      for (size_t i = 0; kScaleBytes > 0 && i < kGroup; ++i) {
        std::memcpy(target.scales + group * matrix.width + column + i, block + i * row_bytes,
                    kBlockScaleBytes);
      }
    }
  }
}

auto row_transposer(Coding coding) {
  if (coding == Coding::kLinear4) return transpose_rows<Coding::kLinear4>;
  if (coding == Coding::kLinear8) return transpose_rows<Coding::kLinear8>;
  return coding == Coding::kF32 ? transpose_rows<Coding::kF32> : transpose_rows<Coding::kF16>;
}

std::vector<uint32_t> find_group_starts(std::span<const uint32_t> neurons) {
  std::vector<uint32_t> starts;
  for (uint32_t i = 0; i < neurons.size(); ++i) {
    if (i == 0 || neurons[i] / kGroup != neurons[i - 1] / kGroup) starts.push_back(i);
  }
  starts.push_back(neurons.size());
  return starts;
}

}  // namespace

Coding coding_of(WeightType type) {
  switch (type) {
    case WeightType::kF16: return Coding::kF16;
    case WeightType::kBF16: return Coding::kBF16;
    case WeightType::kQ8_0: return Coding::kLinear8;
    case WeightType::kQ4_0: return Coding::kLinear4;
    case WeightType::kF32: break;
  }
  return Coding::kF32;
}

RowMatrix WeightLoader::load_rows(const Tensor& tensor, WeightMemory& memory) {
  std::vector<uint32_t> rows(tensor.rows);
  std::iota(rows.begin(), rows.end(), 0);
  return load_rows(tensor, rows, memory);
}

RowMatrix WeightLoader::load_rows(const Tensor& tensor, std::span<const uint32_t> rows,
                                  WeightMemory& memory) {
  if (!tensor.present()) return {};
  RowMatrix matrix{nullptr, coding_of(tensor.load_as), rows.size(), tensor.columns};
  const TensorReader reader(tensor, cache_);
  matrix.data = memory.place(matrix.bytes(), [&](std::span<std::byte> out) {
    pool_.run(ceil_div(rows.size(), kRowsPerRead), [&](size_t task, size_t slot) {
      const size_t first = task * kRowsPerRead;
      const auto some = rows.subspan(first, std::min(kRowsPerRead, rows.size() - first));
      const std::byte* source = reader.read(some, scratch_[slot]).data();
      for (size_t i = 0; i < some.size(); ++i) {
        pack_row(matrix, source + i * reader.row_bytes(),
                 out.data() + (first + i) * matrix.stride());
      }
    });
  });
  return matrix;
}

const float* load_vector(const Tensor& tensor, WeightMemory& memory) {
  return tensor.present() ? memory.place_copy<float>(read_floats(tensor)) : nullptr;
}

DownMatrix WeightLoader::load_down(const Tensor& down, std::span<const uint32_t> neurons,
                                   WeightMemory& memory) {
  const std::vector<uint32_t> starts = find_group_starts(neurons);
  DownMatrix matrix{.group_starts = starts.data(),
                    .coding = coding_of(down.load_as),
                    .neurons = neurons.size(),
                    .groups = starts.size() - 1,
                    .width = down.rows};
  const size_t scale_offset = matrix.neurons * matrix.stride();
  const TensorReader reader(down, cache_);
  matrix.codes = memory.place(matrix.bytes(), [&](std::span<std::byte> out) {
    if (neurons.empty()) return;
    const DownTarget target{matrix, neurons, out.data(),
                            reinterpret_cast<uint16_t*>(out.data() + scale_offset)};
    pool_.run(ceil_div(down.rows, kRowsPerRead), [&](size_t task, size_t slot) {
      const size_t first = task * kRowsPerRead;
      const auto rows =
          reader.read(first, std::min(kRowsPerRead, down.rows - first), scratch_[slot]);
      row_transposer(matrix.coding)(target, rows, reader.row_bytes(), first);
    });
  });
  if (!is_float(matrix.coding)) {
    matrix.scales = reinterpret_cast<const uint16_t*>(matrix.codes + scale_offset);
  }
  matrix.group_starts = memory.place_copy<uint32_t>(starts);
  return matrix;
}

}  // namespace hearth
