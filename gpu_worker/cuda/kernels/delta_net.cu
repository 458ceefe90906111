// A gated delta net between its matrices: the convolution, the recurrence, and the gated norm. The
// runs lie in device memory, so a graph serves any slots. A head's matrix lies by column.

#include "gpu_worker/cuda/kernels/common.cuh"

namespace hearth::cuda {
namespace {

constexpr unsigned kHeadParts = DeltaNetShape::kMaxHeadWidth / kWarp;

// Lanes that share a column of a matrix. Each holds four of every 32 rows.
constexpr unsigned kColumnLanes = 8;

// `index` counts tokens from the oldest that the run's first token sees.
__device__ __forceinline__ float seen_input(const DeltaNetOp& op, const StateRun& run,
                                            unsigned index, unsigned channel) {
  const unsigned earlier = op.shape.taps - 1;
  if (index >= earlier) return *op.input(run.first_token + index - earlier, channel);
  return run.continues != 0 ? op.history(run)[index * op.shape.channels() + channel] : 0;
}

// A warp takes one head of a token's queries, keys or values. For a value head it also turns alpha
// into the decay, and beta into its sigmoid.
__global__ void __launch_bounds__(kBlock) convolve_kernel(const DeltaNetOp op) {
  const DeltaNetShape shape = op.shape;
  const unsigned heads = 2 * shape.key_heads + shape.value_heads;
  const unsigned token = thread_number() / kWarp / heads;
  if (token >= op.tokens) return;
  StateRun run = op.runs[0];
  for (unsigned i = 1; token >= run.first_token + run.tokens; ++i) run = op.runs[i];
  const unsigned head = thread_number() / kWarp % heads;
  const bool is_value = head >= 2 * shape.key_heads;
  const unsigned value_head = head - 2 * shape.key_heads;
  const unsigned width = is_value ? shape.value_width : shape.key_width;
  const unsigned first =
      lane_number() + (is_value ? 2 * shape.keys() + value_head * width : head * width);

  float mixed[kHeadParts] = {};
  float squares = 0;
#pragma unroll
  for (unsigned part = 0; part < kHeadParts; ++part) {
    if (part * kWarp >= width) continue;
    const unsigned channel = first + part * kWarp;
    float sum = 0;
    for (unsigned tap = 0; tap < shape.taps; ++tap)
      sum += op.weights.convolution[tap * shape.channels() + channel] *
             seen_input(op, run, token - run.first_token + tap, channel);
    mixed[part] = sum * Routing::sigmoid(sum);
    squares += mixed[part] * mixed[part];
  }
  const float shrink = head < shape.key_heads ? static_cast<float>(width) : 1;
  const float factor =
      is_value
          ? 1
          : 1 / sqrtf(shrink * (reduce_lanes(squares, Plus()) + DeltaNetShape::kLengthEpsilon));
#pragma unroll
  for (unsigned part = 0; part < kHeadParts; ++part) {
    if (part * kWarp < width)
      op.convolved[size_t{token} * shape.channels() + first + part * kWarp] = mixed[part] * factor;
  }
  if (!is_value || lane_number() != 0) return;
  const unsigned place = token * shape.value_heads + value_head;
  op.alphas[place] = DeltaNetShape::decay(op.weights.rates[value_head],
                                          op.alphas[place] + op.weights.step_bias[value_head]);
  op.betas[place] = Routing::sigmoid(op.betas[place]);
}

// A lane's part of a column, or of a query or a key.
struct ColumnPart {
  __device__ __forceinline__ static ColumnPart at(const float* column, unsigned rows) {
    ColumnPart part;
#pragma unroll
    for (unsigned i = 0; i < kHeadParts; ++i)
      part.fours[i] = i * kWarp < rows ? *reinterpret_cast<const float4*>(column + offset(i))
                                       : make_float4(0, 0, 0, 0);
    return part;
  }

  __device__ __forceinline__ static unsigned offset(unsigned i) {
    return i * kWarp + threadIdx.x % kColumnLanes * 4;
  }

  // Over the whole column.
  __device__ __forceinline__ float dot(const ColumnPart& other) const {
    float sum = 0;
#pragma unroll
    for (unsigned i = 0; i < kHeadParts; ++i) {
      const float4 a = fours[i];
      const float4 b = other.fours[i];
      sum += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
    }
    return reduce_lanes<kColumnLanes>(sum, Plus());
  }

  float4 fours[kHeadParts];
};

// A column stays in registers for all of a run's tokens. The grid is whole blocks of columns.
__global__ void __launch_bounds__(kBlock) recur_kernel(const DeltaNetOp op) {
  const DeltaNetShape shape = op.shape;
  const unsigned run_threads = shape.values() * kColumnLanes;
  const StateRun run = op.runs[thread_number() / run_threads];
  const unsigned column = thread_number() % run_threads / kColumnLanes;
  const unsigned head = column / shape.value_width;
  const unsigned rows = shape.key_width;
  float* stored = op.state(run) + column * rows;
  ColumnPart state = ColumnPart::at(stored, run.continues != 0 ? rows : 0);
  for (unsigned token = run.first_token; token < run.first_token + run.tokens; ++token) {
    const float* mixed = op.convolved + size_t{token} * shape.channels();
    const ColumnPart query = ColumnPart::at(mixed + shape.key_head_of(head) * rows, rows);
    const ColumnPart key =
        ColumnPart::at(mixed + shape.keys() + shape.key_head_of(head) * rows, rows);
    const float decay = op.alphas[token * shape.value_heads + head];
    const float change = op.betas[token * shape.value_heads + head] *
                         (mixed[2 * shape.keys() + column] - decay * state.dot(key));
#pragma unroll
    for (unsigned i = 0; i < kHeadParts; ++i)
      state.fours[i] = plus(times(state.fours[i], decay), times(key.fours[i], change));
    const float result = state.dot(query);
    if (threadIdx.x % kColumnLanes == 0) op.out[size_t{token} * shape.values() + column] = result;
  }
#pragma unroll
  for (unsigned i = 0; i < kHeadParts; ++i) {
    if (i * kWarp < rows)
      *reinterpret_cast<float4*>(stored + ColumnPart::offset(i)) = state.fours[i];
  }
  // Only now that the convolution has read its history may that move on.
  for (unsigned channel = thread_number() % run_threads; channel < shape.channels();
       channel += run_threads) {
    for (unsigned i = 0; i + 1 < shape.taps; ++i)
      op.history(run)[i * shape.channels() + channel] =
          seen_input(op, run, run.tokens + i, channel);
  }
}

// A warp takes one head of a token.
__global__ void __launch_bounds__(kBlock) gated_norm_kernel(const DeltaNetOp op) {
  const unsigned width = op.shape.value_width;
  const size_t head = thread_number() / kWarp;
  if (head >= op.tokens * op.shape.value_heads) return;
  float* results = op.out + head * width;
  float squares = 0;
  for (unsigned i = lane_number(); i < width; i += kWarp) squares += results[i] * results[i];
  const float scale =
      1 / sqrtf(reduce_lanes(squares, Plus()) / static_cast<float>(width) + op.weights.epsilon);
  for (unsigned i = lane_number(); i < width; i += kWarp) {
    const float gate = op.gates[head * width + i];
    results[i] *= scale * op.weights.gain[i] * gate * Routing::sigmoid(gate);
  }
}

}  // namespace

void run_delta_net(cudaStream_t stream, const DeltaNetOp& op) {
  static_assert(kGroup * kColumnLanes % kBlock == 0);
  const DeltaNetShape& shape = op.shape;
  launch(stream, Grid::for_threads(op.tokens * (2 * shape.key_heads + shape.value_heads) * kWarp),
         convolve_kernel, op);
  launch(stream, Grid::for_threads(op.run_count * shape.values() * kColumnLanes), recur_kernel, op);
  launch(stream, Grid::for_threads(op.tokens * shape.value_heads * kWarp), gated_norm_kernel, op);
}

}  // namespace hearth::cuda
