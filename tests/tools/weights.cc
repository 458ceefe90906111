// hearth-test-weights FILE.gguf TENSOR WAY: writes a matrix to stdout as float32, in the file's row
// order. WAY is `file` to decode its blocks, or `rows` or `down` to go through that layout.

#include <cstdio>
#include <numeric>

#include "common/kernels/elements.h"
#include "common/kernels/weight_loader.h"
#include "common/model/gguf.h"

namespace hearth {
namespace {

std::vector<float> decode(const Tensor& tensor, std::string_view way) {
  if (way == "file") return read_floats(tensor);
  ThreadPool pool(1);
  WeightLoader loader(pool, TensorReader::Cache::kKeep);
  HostWeightMemory memory;
  std::vector<float> weights(tensor.rows * tensor.columns);
  if (way == "rows") {
    const RowMatrix matrix = loader.load_rows(tensor, memory);
    for (size_t row = 0; row < tensor.rows; ++row) {
      decode_row(matrix, row, std::span(weights).subspan(row * tensor.columns, tensor.columns));
    }
    return weights;
  }
  if (way != "down") bad_input("there is no way '{}'", way);
  std::vector<uint32_t> neurons(tensor.columns);
  std::iota(neurons.begin(), neurons.end(), 0);
  const DownMatrix matrix = loader.load_down(tensor, neurons, memory);
  for (size_t i = 0; i < weights.size(); ++i) {
    const size_t neuron = i % tensor.columns;
    weights[i] = down_weight(matrix, neuron / kGroup, neuron, i / tensor.columns);
  }
  return weights;
}

}  // namespace
}  // namespace hearth

int main(int argc, char** argv) try {
  if (argc != 4) hearth::bad_input("usage: hearth-test-weights FILE.gguf TENSOR WAY");
  hearth::TensorTable table = hearth::read_gguf(argv[1]).tensors;
  const std::vector<uint64_t> shape = table.entries.at(argv[2]).shape;
  const auto weights = hearth::decode(table.take(argv[2], {shape.at(0), shape.at(1)}), argv[3]);
  return std::fwrite(weights.data(), sizeof(float), weights.size(), stdout) == weights.size() ? 0
                                                                                              : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
