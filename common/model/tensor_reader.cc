#include "common/model/tensor_reader.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "common/base/error.h"
#include "common/base/grow.h"
#include "common/model/blocks.h"
#include "common/model/random_weights.h"

namespace hearth {
namespace {

// Kernels saturate, round and skip, so such a weight might show only as a wrong answer.
void check_finite(const Tensor& tensor, std::span<const std::byte> rows) {
  if (tensor.name.empty() || all_finite(tensor.type, rows)) return;
  std::vector<float> values(tensor.columns);
  for (size_t start = 0; start < rows.size(); start += tensor.row_bytes()) {
    const auto row = rows.subspan(start, tensor.row_bytes());
    if (all_finite(tensor.type, row)) continue;
    decode_weights(tensor.type, row, values);
    const auto is_nan = [](float value) { return std::isnan(value); };
    if (tensor.may_have_unset_rows && std::ranges::all_of(values, is_nan)) continue;
    bad_input(
        "{} is damaged: {} holds a weight that is not finite (infinite or NaN); download or "
        "convert it again",
        tensor.file.string(), tensor.name);
  }
}

// After a read, so that the weights cannot be part of one version and part of another.
void check_unchanged(const File& file, const FileStamp& stamp) {
  if (file.stamp() == stamp) return;
  bad_input("{} changed after it was opened; start again to load the new version",
            file.path().string());
}

// Gives each nibble a byte.
uint64_t spread_nibbles(uint32_t nibbles) {
  uint64_t spread = nibbles;
  spread = (spread | spread << 16) & 0x0000FFFF0000FFFF;
  spread = (spread | spread << 8) & 0x00FF00FF00FF00FF;
  return (spread | spread << 4) & 0x0F0F0F0F0F0F0F0F;
}

}  // namespace

TensorReader::TensorReader(const Tensor& tensor, Cache cache) : tensor_(tensor), cache_(cache) {
  if (tensor.blocks_by_column())
    bad_input("blocks that run down the columns cannot be read by row");
  if (!tensor.file.empty()) file_.emplace(tensor.file);
  if (tensor.exponents) exponents_.emplace(tensor.exponents->file);
}

void TensorReader::read_file(const File& file, uint64_t offset, std::span<std::byte> out) const {
  file.read(offset, out);
  if (cache_ == Cache::kDrop) file.drop_from_cache(offset, out.size());
}

void TensorReader::read_by_row(const Source& source, std::span<const uint32_t> rows,
                               std::span<std::byte> out) const {
  const auto [file, start, stride] = source;
  const auto stored = [&](size_t i) { return tensor_.stored_row(rows[i]); };
  // Rows that alternate with another matrix's would each take a read.
  if (const auto [first, last] = std::ranges::minmax(rows);
      tensor_.run_rows == 1 && last - first < rows.size()) {
    const size_t skipped = tensor_.stored_row(first);
    std::vector<std::byte> both((tensor_.stored_row(last) + 1 - skipped) * stride);
    read_file(file, start + skipped * stride, both);
    for (size_t i = 0; i < rows.size(); ++i)
      std::memcpy(&out[i * stride], &both[(stored(i) - skipped) * stride], stride);
    return;
  }
  for (size_t i = 0, run = 0; i < rows.size(); i += run) {
    for (run = 1; i + run < rows.size() && stored(i + run) == stored(i) + run;) ++run;
    read_file(file, start + stored(i) * stride, out.subspan(i * stride, run * stride));
  }
}

// Into GGUF's blocks: an exponent, and then bytes that hold codes i and i + 16.
void TensorReader::read_with_exponents(std::span<const uint32_t> rows,
                                       std::span<std::byte> out) const {
  const size_t groups = tensor_.columns / kGroup;
  std::vector<std::array<uint32_t, 4>> codes(rows.size() * groups);
  std::vector<std::byte> exponents(codes.size());
  read_by_row({*file_, tensor_.offset, tensor_.stored_row_bytes()}, rows,
              std::as_writable_bytes(std::span(codes)));
  read_by_row({*exponents_, tensor_.exponents->offset, groups}, rows, exponents);
  check_unchanged(*exponents_, tensor_.exponents->stamp);
  std::byte* block = out.data();
  for (size_t i = 0; i < codes.size(); ++i, block += 1 + kGroup / 2) {
    const auto [a, b, c, d] = codes[i];
    const std::array paired = {spread_nibbles(a) | spread_nibbles(c) << 4,
                               spread_nibbles(b) | spread_nibbles(d) << 4};
    *block = exponents[i];
    std::memcpy(block + 1, paired.data(), sizeof(paired));
  }
}

void TensorReader::read_by_column(std::span<const uint32_t> rows, std::span<std::byte> out) const {
  const size_t size = info(tensor_.type).block_bytes;
  const size_t first = tensor_.stored_row(std::ranges::min(rows));
  std::vector<std::byte> run((tensor_.stored_row(std::ranges::max(rows)) + 1 - first) * size);
  for (size_t column = 0; column < tensor_.columns; ++column) {
    read_file(*file_, tensor_.offset + (column * tensor_.column_stride + first) * size, run);
    for (size_t i = 0; i < rows.size(); ++i) {
      std::memcpy(&out[(i * tensor_.columns + column) * size],
                  &run[(tensor_.stored_row(rows[i]) - first) * size], size);
    }
  }
}

std::span<const std::byte> TensorReader::read(size_t first, size_t count,
                                              std::vector<std::byte>& scratch) const {
  std::vector<uint32_t> rows(count);
  std::iota(rows.begin(), rows.end(), first);
  return read(rows, scratch);
}

std::span<const std::byte> TensorReader::read(std::span<const uint32_t> rows,
                                              std::vector<std::byte>& scratch) const {
  const size_t count = rows.size();
  if (count == 0) return {};
  const size_t stored_bytes = count * tensor_.row_bytes();
  const size_t converted_bytes = tensor_.load_as == tensor_.type ? 0 : count * row_bytes();
  grow(scratch, stored_bytes + converted_bytes);
  const auto stored = std::span(scratch).first(stored_bytes);
  if (!file_) {
    for (size_t i = 0; i < count; ++i) {
      fill_random_row(tensor_, rows[i],
                      stored.subspan(i * tensor_.row_bytes(), tensor_.row_bytes()));
    }
  } else {
    if (exponents_) {
      read_with_exponents(rows, stored);
    } else if (tensor_.column_stride == 0) {
      read_by_row({*file_, tensor_.offset, tensor_.row_bytes()}, rows, stored);
    } else {
      read_by_column(rows, stored);
    }
    check_unchanged(*file_, tensor_.stamp);
    check_finite(tensor_, stored);
  }
  if (converted_bytes == 0) return stored;

  const auto converted = std::span(scratch).subspan(stored_bytes, converted_bytes);
  std::vector<float> values(tensor_.columns);
  for (size_t i = 0; i < count; ++i) {
    decode_weights(tensor_.type, stored.subspan(i * tensor_.row_bytes()), values);
    encode_weights(tensor_.load_as, values, converted.subspan(i * row_bytes()));
  }
  return converted;
}

std::vector<float> read_floats(const Tensor& tensor) {
  std::vector<std::byte> scratch;
  std::vector<float> values(tensor.rows * tensor.columns);
  decode_weights(tensor.load_as, TensorReader(tensor).read(0, tensor.rows, scratch), values);
  return values;
}

}  // namespace hearth
