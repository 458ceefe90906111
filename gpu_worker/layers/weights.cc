#include "gpu_worker/layers/weights.h"

namespace hearth {

NormWeights NormWeights::load(const NormSpec& norm, WeightMemory& memory) {
  if (!norm.gain.present()) return {};
  std::vector<float> gain = read_floats(norm.gain);
  for (float& value : gain) value = (value + norm.gain_offset) * norm.gain_factor;
  return {memory.place_copy<float>(gain), load_vector(norm.bias, memory)};
}

LinearWeights LinearWeights::load(const Tensor& matrix, const Tensor& bias,
                                  const WeightSource& source) {
  return {source.loader.load_rows(matrix, source.memory), load_vector(bias, source.memory)};
}

}  // namespace hearth
