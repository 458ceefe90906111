#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "gpu_worker/operations.h"

// Each function here queues kernels on a stream. Pointers are device addresses, aligned to 16
// bytes. No kernel adds floats atomically, so results repeat from run to run.
namespace hearth::cuda {

// Totals that depend on the values, and so are known only on the device.
struct Counters {
  unsigned long long neurons_run;  // The type that atomicAdd takes.
  unsigned long long bytes_read;
  unsigned long long neurons_fired;
};

// All that decides which rows of a neuron a token needs, and the neuron's value.
struct FfnRule {
  Activation activation = Activation::kSilu;
  bool gated = false;
  NeuronVectors vectors;
  NeuronChoice choice;
  bool no_skip = false;

  static FfnRule of(const FfnOp& op) {
    return {op.neurons.activation, op.neurons.gated(), op.neurons.vectors, op.choice, op.no_skip};
  }

  // Whether the leads tell enough of which followers to read to be worth a launch of their own.
  constexpr bool leads_first() const {
    return gated && (choice.cuts() || (activation.is_relu() && !vectors.up_leads && !no_skip));
  }
};

// rows.cu

// `tiles` is [tokens][ceil(columns / kTile)]. Only their codes and scales are written.
void quantize_inputs(cudaStream_t stream, const float* in, size_t tokens, size_t columns,
                     InputTile* tiles);

// Which rows each token wants: those that the rule selects and, given `leads`, that follow from
// them.
struct RowFilter {
  FfnRule rule;
  const float* leads = nullptr;  // [tokens][rows]
};

// Matrices of codes read `tiles`, and the others op.in. A row that no token wants is not read, and
// each token gets 0 for the rows that it does not want.
void multiply_rows(cudaStream_t stream, const MultiplyOp& op, const InputTile* tiles,
                   const RowFilter& filter = {});

// Some picks of one hot expert, which share the reading of its rows.
struct PickBatch {
  static constexpr unsigned kMaxPicks = 4;

  uint32_t start;             // As in ExpertPlace.
  uint32_t count;             // 0 for a batch that is not in use.
  uint32_t picks[kMaxPicks];  // The last is repeated.
};

// As many as some routes can need.
struct PickBatches {
  PickBatch* batches;
  size_t count;
  size_t size;  // The most picks in each: 1 or PickBatch::kMaxPicks.

  static PickBatches shape_for(const Routes& routes) {
    const size_t size = routes.tokens == 1 ? 1 : PickBatch::kMaxPicks;
    return {nullptr, std::min(routes.size(), routes.size() / size + routes.routing.experts), size};
  }
};

// The same for the hits in `batches`. The matrices and biases are those of an expert at the pool's
// start. Pick p reads token p / picks_per_input, and writes token p. Misses write nothing.
void multiply_picks(cudaStream_t stream, const MultiplyOp& op, const InputTile* tiles,
                    const PickBatches& batches, size_t picks_per_input);

// experts.cu

void route(cudaStream_t stream, const RouteOp& op);
// Sorts the hits into batches, and counts their work.
void batch_hits(cudaStream_t stream, const Routes& routes, const Expert& shape,
                const PickBatches& batches, Counters* counters);
// gates[i] = activation.of(gates[i]) * activation.of_up(ups[i])
void apply_gates(cudaStream_t stream, Activation activation, float* gates, const float* ups,
                 size_t count);
// Adds each token's hits, times their weights and in their order. `outputs` is [picks][width].
void add_hits(cudaStream_t stream, const Routes& routes, const float* outputs, size_t width,
              float* sums);
// The end of an ExpertOp. `outputs` is [op.tokens][width].
void add_weighted(cudaStream_t stream, const ExpertOp& op, const float* outputs);

// down.cu

struct DownOp {
  NeuronSet neurons;
  FfnRule rule;
  const float* leads;      // [tokens][neurons], with the bias and before the activation.
  const float* followers;  // The same shape. Not read with no gate.
  size_t tokens;
  bool count_bytes;  // Adds what the first token read, in gate and up too, to `counters`.
  float* partials;   // Scratch, [tokens][down_partials(groups)][width].
  float* sums;       // [tokens][width], added to.
  Counters* counters;
};

size_t down_partials(size_t groups);
void project_down(cudaStream_t stream, const DownOp& op);

// attention.cu, with cache.cu

size_t attention_scratch_floats(const AttentionOp& op);  // For each token.
void attend(cudaStream_t stream, const AttentionOp& op, float* scratch);

// delta_net.cu

void run_delta_net(cudaStream_t stream, const DeltaNetOp& op);

// vectors.cu

void normalize(cudaStream_t stream, const NormOp& op);
void add_bias(cudaStream_t stream, const BiasOp& op);
void track_mean(cudaStream_t stream, const MeanOp& op);
void rectify(cudaStream_t stream, float* values, size_t count);

// publish.cu: these are for host memory that is mapped for the device, in multiples of 4 values.

// The spans of `op` are device addresses here.
void publish_to_host(cudaStream_t stream, const PublishOp& op);
// If there are none, `answered` becomes 1. It may be null.
void publish_misses_to_host(cudaStream_t stream, const MissesOp& op, uint32_t* answered);
// It does nothing if `missed` points at 0.
void add_from_host(cudaStream_t stream, const float* mapped, size_t count, float* sums,
                   const uint32_t* missed);

// halves.cu: what surrounds a matrix product in F16.

// Floats as F16, each token divided by a scale that keeps it in range.
struct ScaledHalves {
  __half* values;  // [tokens][stride]
  float* scales;   // [tokens]
  size_t stride;
};

void scale_to_halves(cudaStream_t stream, const float* in, size_t tokens, size_t width,
                     const ScaledHalves& out);

// out[t * out_stride + i] = or += products[t * width + i] * scales[t] + bias[i]; that may be null.
void unscale(cudaStream_t stream, const float* products, const float* scales, const float* bias,
             size_t tokens, size_t width, bool accumulate, float* out, size_t out_stride);

// Turns the leads into values, for the rule's neurons `first` to first + count - 1. Both arrays are
// [tokens][count], and still to be multiplied by scales[t].
void apply_rule(cudaStream_t stream, const FfnRule& rule, size_t first, size_t count, float* leads,
                const float* followers, const float* scales, size_t tokens);

// `out` is [count][columns], and [count][width].
void rows_to_halves(cudaStream_t stream, const RowMatrix& matrix, size_t first, size_t count,
                    __half* out);
void down_to_halves(cudaStream_t stream, const DownMatrix& matrix, size_t first, size_t count,
                    __half* out);

}  // namespace hearth::cuda
