#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "common/base/function_ref.h"
#include "common/model/model.h"
#include "common/model/tensor_reader.h"

namespace hearth {

// The numbers are the worker protocol's.
enum class NeuronPart : uint32_t { kGate = 1, kUp = 2, kDown = 3, kUpBias = 4, kGateBias = 5 };

constexpr bool is_bias(NeuronPart part) { return part >= NeuronPart::kUpBias; }

// Bad input if the layer lacks that part.
const Tensor& tensor_of(const FfnSpec& ffn, NeuronPart part);

// Whether a row of its blocks belongs to one neuron. Those of most `down`s run across them all.
bool has_blocks_by_neuron(const FfnSpec& ffn, NeuronPart part);

// CodedWeights in the worker protocol.
struct NeuronCodes {
  std::vector<int8_t> codes;
  std::vector<float> scales;
  std::vector<float> minimums;
  std::vector<uint32_t> scale_rows;
  size_t columns_per_scale = 0;
};

// Reads a list of a layer's neurons, a row for each, whichever way the file holds them. `first`
// and `count` count along the list, and are bad input beyond it. It keeps the blocks of `down` once
// it has had to read across them. Borrows its arguments. Not thread-safe.
class NeuronReader {
 public:
  // `neurons` must ascend and be in range.
  NeuronReader(const FfnSpec& ffn, std::span<const uint32_t> neurons, TensorReader::Cache cache,
               FunctionRef<void()> progress)
      : ffn_(ffn), neurons_(neurons), cache_(cache), progress_(progress) {}

  std::vector<float> floats(NeuronPart part, size_t first, size_t count);

  // For a matrix that is not loaded as floats.
  NeuronCodes codes(NeuronPart part, size_t first, size_t count);
  // For a matrix, and valid until the next call. Unless has_blocks_by_neuron(), this counts the
  // matrix's own rows.
  std::span<const std::byte> blocks(NeuronPart part, size_t first, size_t count);

 private:
  // The whole blocks of a row of `down` that hold some neurons.
  struct Window {
    size_t first;
    size_t weights;
  };

  std::span<const uint32_t> slice(size_t first, size_t count) const;
  bool reads_across(NeuronPart part) const;
  std::span<const std::byte> rows_of(NeuronPart part, std::span<const uint32_t> neurons);
  Window window_of(std::span<const uint32_t> neurons) const;
  std::span<const std::byte> down_row(size_t row, Window window);
  std::vector<float> floats_across(std::span<const uint32_t> neurons);
  NeuronCodes codes_across(std::span<const uint32_t> neurons);

  const FfnSpec& ffn_;
  std::span<const uint32_t> neurons_;
  TensorReader::Cache cache_;
  FunctionRef<void()> progress_;
  std::vector<std::byte> scratch_;
  std::vector<std::byte> down_;
};

}  // namespace hearth
