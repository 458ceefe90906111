#include "common/kernels/reference/kernels.h"

#include <algorithm>
#include <cmath>

#include "common/base/half.h"
#include "common/kernels/elements.h"

namespace hearth::reference {
namespace {

float dot(const RowMatrix& matrix, size_t row, const Inputs& input) {
  float sum = 0;
  if (is_float(matrix.coding)) {
    for (size_t i = 0; i < matrix.columns; ++i) {
      sum += float_at(matrix.coding, matrix.row(row), i) * input.values[i];
    }
    return sum;
  }
  std::array<int, kGroup> codes{};
  for (size_t group = 0; group < matrix.columns / kGroup; ++group) {
    const float scale = row_group(matrix, row, group, codes);
    const InputTile& tile = input.tiles[group / kTileGroups];
    const size_t lane = group % kTileGroups;
    int products = 0;
    for (size_t i = 0; i < kGroup; ++i) products += codes[i] * tile.codes[i / 4][lane][i % 4];
    sum += static_cast<float>(products) * (scale * tile.scales[lane]);
  }
  return sum;
}

void multiply(const RowMatrix& matrix, Rows rows, const Inputs& inputs, float* out,
              size_t out_stride) {
  for (size_t i = 0; i < rows.count; ++i) {
    for (size_t token = 0; token < inputs.tokens; ++token) {
      out[token * out_stride + i] = dot(matrix, rows[i], inputs.slice(token, 1));
    }
  }
}

void activate(Activation activation, std::span<float> values) {
  for (float& x : values) {
    x = activation == Activation::kRelu ? std::max(x, 0.0F)
                                        : x / (1 + std::exp(-sigmoid_input(activation, x)));
  }
}

float scaled(const DownMatrix& matrix, size_t group, size_t column, int products, float scale) {
  const float weight_scale = half_to_float(matrix.scales[group * matrix.width + column]);
  return static_cast<float>(products) * (weight_scale * scale);
}

void down_list(const DownMatrix& matrix, const DownList& list, float* out, int32_t* scratch) {
  if (is_float(matrix.coding)) {
    for (size_t i = 0; i < list.neurons.size(); ++i) {
      for (size_t column = 0; column < matrix.width; ++column) {
        out[column] +=
            list.values[i] * float_at(matrix.coding, matrix.row(list.neurons[i]), column);
      }
    }
    return;
  }
  size_t i = 0;
  for (const DownList::Group& group : list.groups) {
    std::fill_n(scratch, matrix.width, 0);
    for (; i < group.end; ++i) {
      for (size_t column = 0; column < matrix.width; ++column) {
        scratch[column] += list.codes[i] * down_code(matrix, list.neurons[i], column);
      }
    }
    for (size_t column = 0; column < matrix.width; ++column) {
      out[column] += scaled(matrix, group.index, column, scratch[column], group.scale);
    }
  }
}

int unpack_code(Coding coding, const GroupInput& input, size_t i) {
  const size_t bits_apart = coding == Coding::kLinear8 ? 16 : 8;
  return static_cast<int8_t>(input.pairs[i / 2] >> (i % 2 * bits_apart));
}

float block_sum(const DownMatrix& matrix, const DownBlock& block, size_t token, size_t column) {
  float sum = 0;
  for (size_t group = block.first_group; group < block.first_group + block.groups; ++group) {
    const size_t first = matrix.group_starts[group];
    const size_t end = matrix.group_starts[group + 1];
    if (is_float(matrix.coding)) {
      for (size_t neuron = first; neuron < end; ++neuron) {
        sum += block.values[token * matrix.neurons + neuron] *
               float_at(matrix.coding, matrix.row(neuron), column);
      }
      continue;
    }
    const GroupInput& input = block.inputs[token * matrix.groups + group];
    int products = 0;
    for (size_t neuron = first; neuron < end; ++neuron) {
      products +=
          unpack_code(matrix.coding, input, neuron - first) * down_code(matrix, neuron, column);
    }
    sum += scaled(matrix, group, column, products, input.scale);
  }
  return sum;
}

void down_block(const DownMatrix& matrix, const DownBlock& block, float* out) {
  for (size_t token = 0; token < block.tokens; ++token) {
    for (size_t i = block.first_column; i < block.first_column + block.columns; ++i) {
      out[token * matrix.width + i] += block_sum(matrix, block, token, i);
    }
  }
}

void attend(const AttentionTask& task) {
  const auto page_of = [&](size_t position) {
    return task.pages[position / kPageTokens] * task.page_stride;
  };
  for (const AttentionTask::Query& query : std::span(task.queries).first(task.count)) {
    const std::span<float> scores(task.scores, query.length);
    for (size_t position = 0; position < query.length; ++position) {
      const uint16_t* key = task.keys + page_of(position) + position % kPageTokens;
      float sum = 0;
      for (size_t i = 0; i < task.head_width; ++i) {
        sum += query.values[i] * half_to_float(key[i * kPageTokens]);
      }
      scores[position] = sum * task.scale;
    }
    const float highest = *std::ranges::max_element(scores);
    float total = 0;
    for (float& score : scores) total += score = std::exp(score - highest);
    std::fill_n(query.out, task.head_width, 0.0F);
    for (size_t position = 0; position < query.length; ++position) {
      const uint16_t* value =
          task.values + page_of(position) + position % kPageTokens * task.head_width;
      for (size_t i = 0; i < task.head_width; ++i) {
        query.out[i] += scores[position] / total * half_to_float(value[i]);
      }
    }
  }
}

uint64_t read_memory(const std::byte* data, size_t bytes) {
  const std::span words(reinterpret_cast<const uint64_t*>(data), bytes / sizeof(uint64_t));
  uint64_t sum = 0;
  for (const uint64_t word : words) sum += word;
  return sum;
}

}  // namespace

const Kernels& kernels() {
  static constexpr Kernels kSet = {"reference", multiply, activate,   down_list,
                                   down_block,  attend,   read_memory};
  return kSet;
}

}  // namespace hearth::reference
