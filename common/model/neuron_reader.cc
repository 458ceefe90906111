#include "common/model/neuron_reader.h"

#include <algorithm>
#include <numeric>

#include "common/base/arithmetic.h"
#include "common/base/error.h"
#include "common/model/blocks.h"
#include "common/model/groups.h"

namespace hearth {
namespace {

void check_slice(size_t first, size_t count, size_t size) {
  if (first > size || count > size - first) {
    bad_input("{} rows from row {} on are out of range: there are {}", count, first, size);
  }
}

NeuronCodes room_for_codes(const Coding& coding, size_t codes, size_t scales) {
  return {.codes = std::vector<int8_t>(codes),
          .scales = std::vector<float>(scales),
          .minimums = std::vector<float>(coding.minimums ? scales : 0)};
}

void set_scaling(NeuronCodes& result, size_t index, Scaling scaling) {
  result.scales[index] = scaling.scale;
  if (!result.minimums.empty()) result.minimums[index] = scaling.minimum;
}

}  // namespace

const Tensor& tensor_of(const FfnSpec& ffn, NeuronPart part) {
  const Tensor* tensor = nullptr;
  switch (part) {
    case NeuronPart::kGate: tensor = &ffn.gate; break;
    case NeuronPart::kUp: tensor = &ffn.up; break;
    case NeuronPart::kDown: tensor = &ffn.down; break;
    case NeuronPart::kUpBias: tensor = &ffn.up_bias; break;
    case NeuronPart::kGateBias: tensor = &ffn.gate_bias; break;
  }
  if (tensor == nullptr || !tensor->present()) {
    bad_input("the layer has no part {}", static_cast<uint32_t>(part));
  }
  return *tensor;
}

bool has_blocks_by_neuron(const FfnSpec& ffn, NeuronPart part) {
  return part != NeuronPart::kDown || ffn.down.blocks_by_column();
}

std::vector<float> NeuronReader::floats(NeuronPart part, size_t first, size_t count) {
  const Tensor& tensor = tensor_of(ffn_, part);
  const std::span<const uint32_t> neurons = slice(first, count);
  if (count == 0) return {};
  if (reads_across(part)) return floats_across(neurons);
  if (is_bias(part)) {
    const std::vector<float> all = read_floats(tensor);
    std::vector<float> bias(count);
    for (size_t i = 0; i < count; ++i) bias[i] = all[neurons[i]];
    return bias;
  }
  std::vector<float> values(count * ffn_.width());
  decode_weights(tensor.load_as, rows_of(part, neurons), values);
  return values;
}

NeuronCodes NeuronReader::codes(NeuronPart part, size_t first, size_t count) {
  const WeightType type = tensor_of(ffn_, part).load_as;
  const std::span<const uint32_t> neurons = slice(first, count);
  if (count > 0 && reads_across(part)) return codes_across(neurons);
  const Coding coding = coding_of(type);
  std::vector<CodedGroup> groups(count * ffn_.width() / kGroup);
  if (count > 0) unpack_groups(type, rows_of(part, neurons).data(), groups);
  NeuronCodes result =
      room_for_codes(coding, groups.size() * kGroup, groups.size() * coding.halves());
  result.columns_per_scale = kGroup / coding.halves();
  result.scale_rows.resize(count);
  std::iota(result.scale_rows.begin(), result.scale_rows.end(), 0);
  for (size_t g = 0; g < groups.size(); ++g) {
    for (size_t i = 0; i < kGroup; ++i) {
      result.codes[g * kGroup + i] = static_cast<int8_t>(coding.value(groups[g].codes[i]));
    }
    for (unsigned half = 0; half < coding.halves(); ++half) {
      set_scaling(result, g * coding.halves() + half, groups[g].scales.scaling(coding, half));
    }
  }
  return result;
}

std::span<const std::byte> NeuronReader::blocks(NeuronPart part, size_t first, size_t count) {
  if (has_blocks_by_neuron(ffn_, part)) return rows_of(part, slice(first, count));
  check_slice(first, count, ffn_.down.rows);
  return TensorReader(ffn_.down, cache_).read(first, count, scratch_);
}

std::span<const uint32_t> NeuronReader::slice(size_t first, size_t count) const {
  check_slice(first, count, neurons_.size());
  return neurons_.subspan(first, count);
}

// Floats that lie by neuron are still quantized across the neurons.
bool NeuronReader::reads_across(NeuronPart part) const {
  return !has_blocks_by_neuron(ffn_, part) &&
         !(ffn_.down.lies_by_column() && is_float(ffn_.down.load_as));
}

std::span<const std::byte> NeuronReader::rows_of(NeuronPart part,
                                                 std::span<const uint32_t> neurons) {
  const Tensor tensor = part == NeuronPart::kDown ? ffn_.down.transposed() : tensor_of(ffn_, part);
  const std::span<const std::byte> rows = TensorReader(tensor, cache_).read(neurons, scratch_);
  progress_();
  return rows;
}

NeuronReader::Window NeuronReader::window_of(std::span<const uint32_t> neurons) const {
  const size_t block = info(ffn_.down.load_as).block_weights;
  const size_t first = neurons.front() / block * block;
  return {first, round_up(neurons.back() + size_t{1}, block) - first};
}

std::span<const std::byte> NeuronReader::down_row(size_t row, Window window) {
  constexpr size_t kRowsAtOnce = 256;
  const Tensor& down = ffn_.down;
  const WeightTypeInfo& type = info(down.load_as);
  const size_t row_bytes = type.bytes(down.columns);
  while (down_.size() <= row * row_bytes) {
    down_.reserve(down.loaded_bytes());
    const size_t first = down_.size() / row_bytes;
    const auto rows = blocks(NeuronPart::kDown, first, std::min(kRowsAtOnce, down.rows - first));
    down_.insert(down_.end(), rows.begin(), rows.end());
    progress_();
  }
  return std::span(down_).subspan(row * row_bytes + type.bytes(window.first),
                                  type.bytes(window.weights));
}

// A strip of rows at a time, so that each neuron is written a cache line or two at once.
std::vector<float> NeuronReader::floats_across(std::span<const uint32_t> neurons) {
  const size_t width = ffn_.width();
  const Window window = window_of(neurons);
  std::vector<float> values(neurons.size() * width);
  std::vector<float> strip(kGroup * window.weights);
  for (size_t top = 0; top < width; top += kGroup) {
    for (size_t row = 0; row < kGroup; ++row) {
      decode_weights(ffn_.down.load_as, down_row(top + row, window),
                     std::span(strip).subspan(row * window.weights, window.weights));
    }
    for (size_t i = 0; i < neurons.size(); ++i) {
      for (size_t row = 0; row < kGroup; ++row) {
        values[i * width + top + row] = strip[row * window.weights + neurons[i] - window.first];
      }
    }
    progress_();
  }
  return values;
}

NeuronCodes NeuronReader::codes_across(std::span<const uint32_t> neurons) {
  const size_t width = ffn_.width();
  const Window window = window_of(neurons);
  const Coding coding = coding_of(ffn_.down.load_as);
  const size_t run = kGroup / coding.halves();
  std::vector<uint32_t> scale_rows(neurons.size());
  for (size_t i = 1; i < neurons.size(); ++i) {
    scale_rows[i] = scale_rows[i - 1] + (neurons[i] / run != neurons[i - 1] / run ? 1 : 0);
  }
  NeuronCodes result =
      room_for_codes(coding, neurons.size() * width, (scale_rows.back() + size_t{1}) * width);
  std::vector<CodedGroup> groups(window.weights / kGroup);
  for (size_t row = 0; row < width; ++row) {
    unpack_groups(ffn_.down.load_as, down_row(row, window).data(), groups);
    for (size_t i = 0; i < neurons.size(); ++i) {
      const CodedGroup& group = groups[(neurons[i] - window.first) / kGroup];
      const size_t place = neurons[i] % kGroup;
      result.codes[i * width + row] = static_cast<int8_t>(coding.value(group.codes[place]));
      if (i > 0 && scale_rows[i] == scale_rows[i - 1]) continue;
      set_scaling(result, scale_rows[i] * width + row, group.scales.scaling(coding, place / run));
    }
    if (row % kGroup == 0) progress_();
  }
  result.scale_rows = std::move(scale_rows);
  result.columns_per_scale = 1;
  return result;
}

}  // namespace hearth
