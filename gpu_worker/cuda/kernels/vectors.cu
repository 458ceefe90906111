// Norms, biases, means and ReLU.

#include "gpu_worker/cuda/kernels/common.cuh"

namespace hearth::cuda {
namespace {

// A block per token.
__global__ void __launch_bounds__(kBlock) normalize_kernel(const NormOp op) {
  const unsigned row = op.rows != nullptr ? op.rows[blockIdx.x] : blockIdx.x;
  const auto vectors = static_cast<unsigned>(op.width / 4);
  const auto* in = reinterpret_cast<const float4*>(op.in + row * op.width);
  const auto* gain = reinterpret_cast<const float4*>(op.gain);
  const auto* bias = reinterpret_cast<const float4*>(op.bias);
  auto* out = reinterpret_cast<float4*>(op.out + blockIdx.x * op.width);
  if (gain == nullptr) {
    for (unsigned i = threadIdx.x; i < vectors; i += kBlock) out[i] = in[i];
    return;
  }
  float4 shift = make_float4(0, 0, 0, 0);
  if (bias != nullptr) {
    float sum = 0;
#pragma unroll 4
    for (unsigned i = threadIdx.x; i < vectors; i += kBlock) {
      const float4 x = in[i];
      sum += x.x + x.y + x.z + x.w;
    }
    const float mean = reduce_block(sum, Plus()) / static_cast<float>(op.width);
    shift = make_float4(-mean, -mean, -mean, -mean);
    __syncthreads();
  }
  float squares = 0;
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < vectors; i += kBlock) {
    const float4 x = plus(in[i], shift);
    squares += x.x * x.x + x.y * x.y + x.z * x.z + x.w * x.w;
  }
  const float variance = reduce_block(squares, Plus()) / static_cast<float>(op.width);
  const float scale = 1 / sqrtf(variance + op.epsilon);
  const float factor = op.factor != nullptr ? *op.factor : 1;
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < vectors; i += kBlock) {
    const float4 x = plus(in[i], shift);
    const float4 g = __ldg(gain + i);
    const float4 scaled =
        make_float4(x.x * scale * g.x, x.y * scale * g.y, x.z * scale * g.z, x.w * scale * g.w);
    const float4 normed = bias != nullptr ? plus(scaled, __ldg(bias + i)) : scaled;
    out[i] = op.accumulate ? times(plus(out[i], normed), factor) : normed;
  }
}

__global__ void __launch_bounds__(kBlock)
    add_bias_kernel(const float4* bias, unsigned vectors, unsigned tokens, float4* sums) {
  const unsigned i = thread_number();
  if (i / vectors < tokens) sums[i] = plus(sums[i], bias[i % vectors]);
}

__global__ void __launch_bounds__(kBlock) mean_kernel(const MeanOp op) {
  if (thread_number() < op.width) op.update(thread_number());
}

__global__ void __launch_bounds__(kBlock) rectify_kernel(float* values, unsigned count) {
  const unsigned i = thread_number();
  if (i < count && values[i] < 0) values[i] = 0;
}

}  // namespace

void normalize(cudaStream_t stream, const NormOp& op) {
  launch(stream, {op.tokens, kBlock, kReduceBytes}, normalize_kernel, op);
}

void add_bias(cudaStream_t stream, const BiasOp& op) {
  launch(stream, Grid::for_threads(op.tokens * op.width / 4), add_bias_kernel,
         reinterpret_cast<const float4*>(op.bias), op.width / 4, op.tokens,
         reinterpret_cast<float4*>(op.sums));
}

void track_mean(cudaStream_t stream, const MeanOp& op) {
  launch(stream, Grid::for_threads(op.width), mean_kernel, op);
}

void rectify(cudaStream_t stream, float* values, size_t count) {
  launch(stream, Grid::for_threads(count), rectify_kernel, values, count);
}

}  // namespace hearth::cuda
