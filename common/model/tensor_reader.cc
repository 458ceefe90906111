#include "common/model/tensor_reader.h"

#include <algorithm>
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

}  // namespace

TensorReader::TensorReader(const Tensor& tensor, Cache cache) : tensor_(tensor), cache_(cache) {
  if (tensor.blocks_by_column())
    bad_input("blocks that run down the columns cannot be read by row");
  if (!tensor.file.empty()) file_.emplace(tensor.file);
}

void TensorReader::read_file(uint64_t offset, std::span<std::byte> out) const {
  file_->read(tensor_.offset + offset, out);
  if (cache_ == Cache::kDrop) file_->drop_from_cache(tensor_.offset + offset, out.size());
}

void TensorReader::read_by_row(std::span<const uint32_t> rows, std::span<std::byte> out) const {
  const size_t stride = tensor_.row_bytes();
  const auto stored = [&](size_t i) -> size_t {
    const size_t length = tensor_.run_rows;
    return length == 0 ? rows[i] : rows[i] / length * tensor_.run_stride + rows[i] % length;
  };
  for (size_t i = 0, run = 0; i < rows.size(); i += run) {
    for (run = 1; i + run < rows.size() && stored(i + run) == stored(i) + run;) ++run;
    read_file(stored(i) * stride, out.subspan(i * stride, run * stride));
  }
}

void TensorReader::read_by_column(std::span<const uint32_t> rows, std::span<std::byte> out) const {
  const size_t size = info(tensor_.type).block_bytes;
  const auto [first, last] = std::ranges::minmax(rows);
  std::vector<std::byte> run((last - first + size_t{1}) * size);
  for (size_t column = 0; column < tensor_.columns; ++column) {
    read_file((column * tensor_.column_stride + first) * size, run);
    for (size_t i = 0; i < rows.size(); ++i) {
      std::memcpy(&out[(i * tensor_.columns + column) * size], &run[(rows[i] - first) * size],
                  size);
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
    tensor_.column_stride == 0 ? read_by_row(rows, stored) : read_by_column(rows, stored);
    // After the read, so that the weights cannot be part of one version and part of another.
    if (file_->stamp() != tensor_.stamp) {
      bad_input("{} changed after it was opened; start again to load the new version",
                tensor_.file.string());
    }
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
