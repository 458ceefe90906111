#include "gpu_worker/host/host_delta_net.h"

#include <algorithm>
#include <cmath>
#include <cstring>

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

void copy_inputs(const float* from, size_t width, float* to) {
  from != nullptr ? std::memmove(to, from, width * sizeof(float))
                  : std::memset(to, 0, width * sizeof(float));
}

// Moves the history on to the last settled token, and holds the inputs of the others.
void keep_inputs(const DeltaNetOp& op, const StateRun& run, uint32_t column, size_t width) {
  const size_t channels = op.shape.channels();
  for (uint32_t i = 0; column < channels && i + 1 < op.shape.taps; ++i)
    copy_inputs(op.seen(run, run.settled() + i, column), width,
                op.history(run) + i * channels + column);
  for (uint32_t i = 0; i < run.tentative; ++i)
    copy_inputs(op.input(run, run.settled() + i, column), width, op.held_inputs(run, i) + column);
}

void keep_inputs_of_key_head(const DeltaNetOp& op, const StateRun& run, uint32_t key_head) {
  const DeltaNetShape& shape = op.shape;
  keep_inputs(op, run, key_head * shape.key_width, shape.key_width);
  keep_inputs(op, run, shape.keys() + key_head * shape.key_width, shape.key_width);
  for (uint32_t head = 0; head < shape.value_heads; ++head) {
    if (shape.key_head_of(head) != key_head) continue;
    keep_inputs(op, run, 2 * shape.keys() + head * shape.value_width, shape.value_width);
    keep_inputs(op, run, shape.beta_input(head), 1);
    keep_inputs(op, run, shape.alpha_input(head), 1);
  }
}

}  // namespace

void HostDeltaNet::run(const DeltaNetOp& op) {
  static_assert(kMaxDraftTokens <= kTokensAtOnce);
  grow(scratch_, pool_.threads());
  const uint32_t heads = op.shape.key_heads;
  pool_.run(op.run_count * heads, [&](size_t task, size_t slot) {
    const StateRun& run = op.runs[task / heads];
    const uint32_t head = task % heads;
    for (uint32_t first = 0; first < run.settled(); first += kTokensAtOnce) {
      run_key_head(op, {run, first, std::min<uint32_t>(kTokensAtOnce, run.settled() - first)}, head,
                   scratch_[slot]);
    }
    if (run.tentative > 0)
      run_key_head(op, {run, run.settled(), run.tentative}, head, scratch_[slot]);
    keep_inputs_of_key_head(op, run, head);
  });
}

// For the channels of one head.
void HostDeltaNet::convolve(const DeltaNetOp& op, const Stretch& stretch, uint32_t channel,
                            size_t width, Vectors& inputs, Vectors& out) const {
  const size_t channels = op.shape.channels();
  const size_t earlier = op.shape.taps - 1;
  for (uint32_t i = 0; i < earlier + stretch.tokens; ++i)
    copy_inputs(op.seen(stretch.run, stretch.first + i, channel), width, &inputs[i * width]);

  for (size_t t = 0; t < stretch.tokens; ++t) {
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
  kernels_.activate(Activation::kSilu, {out.data(), stretch.tokens * width});
}

void HostDeltaNet::run_key_head(const DeltaNetOp& op, const Stretch& stretch, uint32_t head,
                                Scratch& scratch) const {
  const DeltaNetShape& shape = op.shape;
  const uint32_t width = shape.key_width;
  convolve(op, stretch, head * width, width, scratch.inputs, scratch.queries);
  convolve(op, stretch, shape.keys() + head * width, width, scratch.inputs, scratch.keys);
  set_lengths(scratch.queries.data(), stretch.tokens, width,
              1 / std::sqrt(static_cast<float>(width)));
  set_lengths(scratch.keys.data(), stretch.tokens, width, 1);
  for (uint32_t value_head = 0; value_head < shape.value_heads; ++value_head) {
    if (shape.key_head_of(value_head) == head) run_value_head(op, stretch, value_head, scratch);
  }
}

void HostDeltaNet::run_value_head(const DeltaNetOp& op, const Stretch& stretch, uint32_t head,
                                  Scratch& scratch) const {
  const DeltaNetShape& shape = op.shape;
  const auto& [run, first, tokens] = stretch;
  const uint32_t width = shape.value_width;
  convolve(op, stretch, 2 * shape.keys() + head * width, width, scratch.inputs, scratch.values);
  std::array<float, kTokensAtOnce> decays;
  std::array<float, kTokensAtOnce> betas;
  for (uint32_t t = 0; t < tokens; ++t) {
    const float alpha = *op.input(run, first + t, shape.alpha_input(head));
    decays[t] = DeltaNetShape::decay(op.weights.rates[head], alpha + op.weights.step_bias[head]);
    betas[t] = Routing::sigmoid(*op.input(run, first + t, shape.beta_input(head)));
  }
  const size_t floats = size_t{shape.key_width} * width;
  float* state = op.state(run) + head * floats;
  if (run.continues == 0 && first == 0) std::fill_n(state, floats, 0.0F);
  if (first == run.settled()) {
    std::copy_n(state, floats, scratch.state.begin());
    state = scratch.state.data();
  }
  kernels_.delta_rule({state, shape.key_width, width, tokens, scratch.queries.data(),
                       scratch.keys.data(), scratch.values.data(), decays.data(), betas.data(),
                       scratch.results.data()});
  for (size_t t = std::max(first, run.replayed) - first; t < tokens; ++t) {
    const size_t token = run.first_token + first + t - run.replayed;
    const size_t place = (token * shape.value_heads + head) * width;
    const float* result = &scratch.results[t * width];
    const std::span gates(op.gates + place, width);
    kernels_.activate(Activation::kSilu, gates);
    const float scale = 1 / std::sqrt(mean_square(result, width) + op.weights.epsilon);
    for (size_t i = 0; i < width; ++i)
      op.out[place + i] = result[i] * scale * op.weights.gain[i] * gates[i];
  }
}

}  // namespace hearth
