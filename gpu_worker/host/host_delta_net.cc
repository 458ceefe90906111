#include "gpu_worker/host/host_delta_net.h"

#include <algorithm>
#include <cmath>

#include "common/base/grow.h"
#include "gpu_worker/host/mean.h"

namespace hearth {
namespace {

float mean_square(const float* values, size_t count) {
  return mean_of(values, count, [](float x) { return x * x; });
}

void set_lengths(float* vectors, size_t count, size_t width, float length) {
  for (float* vector = vectors; vector < vectors + count * width; vector += width) {
    const float squares = mean_square(vector, width) * static_cast<float>(width);
    const float factor = length / std::sqrt(squares + DeltaNetShape::kLengthEpsilon);
    for (size_t i = 0; i < width; ++i) vector[i] *= factor;
  }
}

}  // namespace

void HostDeltaNet::run(const DeltaNetOp& op) {
  grow(scratch_, pool_.threads());
  const uint32_t heads = op.shape.key_heads;
  pool_.run(op.run_count * heads, [&](size_t task, size_t slot) {
    const StateRun whole = op.runs[task / heads];
    for (uint32_t done = 0; done < whole.tokens; done += kTokensAtOnce) {
      const StateRun run{whole.first_token + done,
                         std::min<uint32_t>(kTokensAtOnce, whole.tokens - done), whole.slot,
                         done > 0 ? 1 : whole.continues};
      run_key_head(op, run, task % heads, scratch_[slot]);
    }
  });
}

// For the channels of one head. It also moves their history on.
void HostDeltaNet::convolve(const DeltaNetOp& op, const StateRun& run, uint32_t channel,
                            size_t width, Vectors& inputs, Vectors& out) const {
  const size_t channels = op.shape.channels();
  const size_t earlier = op.shape.taps - 1;
  float* history = op.history(run) + channel;
  if (run.continues == 0) std::fill_n(inputs.begin(), earlier * width, 0.0F);
  for (size_t i = 0; run.continues != 0 && i < earlier; ++i)
    std::copy_n(history + i * channels, width, &inputs[i * width]);
  for (size_t t = 0; t < run.tokens; ++t)
    std::copy_n(op.input(run.first_token + t, channel), width, &inputs[(earlier + t) * width]);
  for (size_t i = 0; i < earlier; ++i)
    std::copy_n(&inputs[(run.tokens + i) * width], width, history + i * channels);

  for (size_t t = 0; t < run.tokens; ++t) {
    for (size_t first = 0; first < width; first += kGroup) {
      std::array<float, kGroup> sums{};
      for (size_t tap = 0; tap <= earlier; ++tap) {
        const float* weights = op.weights.convolution + tap * channels + channel + first;
        const float* values = &inputs[(t + tap) * width + first];
        for (size_t i = 0; i < kGroup; ++i) sums[i] += weights[i] * values[i];
      }
      std::ranges::copy(sums, &out[t * width + first]);
    }
  }
  kernels_.activate(Activation::kSilu, {out.data(), run.tokens * width});
}

void HostDeltaNet::run_key_head(const DeltaNetOp& op, const StateRun& run, uint32_t head,
                                Scratch& scratch) const {
  const DeltaNetShape& shape = op.shape;
  const uint32_t width = shape.key_width;
  convolve(op, run, head * width, width, scratch.inputs, scratch.queries);
  convolve(op, run, shape.keys() + head * width, width, scratch.inputs, scratch.keys);
  set_lengths(scratch.queries.data(), run.tokens, width, 1 / std::sqrt(static_cast<float>(width)));
  set_lengths(scratch.keys.data(), run.tokens, width, 1);
  for (uint32_t value_head = 0; value_head < shape.value_heads; ++value_head) {
    if (shape.key_head_of(value_head) == head) run_value_head(op, run, value_head, scratch);
  }
}

void HostDeltaNet::run_value_head(const DeltaNetOp& op, const StateRun& run, uint32_t head,
                                  Scratch& scratch) const {
  const DeltaNetShape& shape = op.shape;
  const uint32_t width = shape.value_width;
  const auto place = [&](size_t t) { return (run.first_token + t) * shape.value_heads + head; };
  convolve(op, run, 2 * shape.keys() + head * width, width, scratch.inputs, scratch.values);
  std::array<float, kTokensAtOnce> decays;
  std::array<float, kTokensAtOnce> betas;
  for (size_t t = 0; t < run.tokens; ++t) {
    decays[t] = DeltaNetShape::decay(op.weights.rates[head],
                                     op.alphas[place(t)] + op.weights.step_bias[head]);
    betas[t] = Routing::sigmoid(op.betas[place(t)]);
  }
  const size_t floats = size_t{shape.key_width} * width;
  float* state = op.state(run) + head * floats;
  if (run.continues == 0) std::fill_n(state, floats, 0.0F);
  kernels_.delta_rule({state, shape.key_width, width, run.tokens, scratch.queries.data(),
                       scratch.keys.data(), scratch.values.data(), decays.data(), betas.data(),
                       scratch.results.data()});
  for (size_t t = 0; t < run.tokens; ++t) {
    const float* result = &scratch.results[t * width];
    const std::span gates(op.gates + place(t) * width, width);
    kernels_.activate(Activation::kSilu, gates);
    const float scale = 1 / std::sqrt(mean_square(result, width) + op.weights.epsilon);
    float* out = op.out + place(t) * width;
    for (size_t i = 0; i < width; ++i) out[i] = result[i] * scale * op.weights.gain[i] * gates[i];
  }
}

}  // namespace hearth
