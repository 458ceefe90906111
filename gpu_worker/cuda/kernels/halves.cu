// Conversions around cuBLAS's F16 matrix products.

#include "gpu_worker/cuda/kernels/rule.cuh"

namespace hearth::cuda {
namespace {

constexpr unsigned kStoreHalves = kLoadWeights<Coding::kF16>;

// A block per token.
__global__ void __launch_bounds__(kBlock)
    scale_to_halves_kernel(const float* in, unsigned width, const ScaledHalves out) {
  // Far from both ends of F16's range: values down to 2^-24 of the largest keep all their bits.
  constexpr float kLargestScaled = 1024;
  const float* values = in + size_t{blockIdx.x} * width;
  int own = 0;
  for (unsigned i = threadIdx.x; i < width; i += kBlock) own = max(own, size_bits(values[i]));
  const float largest = __int_as_float(reduce_block(own, Larger()));
  const float factor = largest > 1e-30F ? kLargestScaled / largest : 0;
  for (unsigned i = threadIdx.x; i < width; i += kBlock) {
    out.values[blockIdx.x * out.stride + i] = __float2half_rn(values[i] * factor);
  }
  if (threadIdx.x == 0) out.scales[blockIdx.x] = largest / kLargestScaled;
}

__global__ void __launch_bounds__(kBlock)
    unscale_kernel(const float* products, const float* scales, const float* bias, unsigned tokens,
                   unsigned width, bool accumulate, float* out, size_t out_stride) {
  const unsigned token = thread_number() / width;
  if (token >= tokens) return;
  float& target = out[token * out_stride + thread_number() % width];
  const float value = products[thread_number()] * scales[token] +
                      (bias != nullptr ? bias[thread_number() % width] : 0);
  target = accumulate ? target + value : value;
}

__global__ void __launch_bounds__(kBlock)
    apply_rule_kernel(const FfnRule rule, unsigned first, unsigned count, float* leads,
                      const float* followers, const float* scales, unsigned tokens) {
  const unsigned i = thread_number();
  const unsigned token = i / count;
  if (token >= tokens) return;
  const unsigned neuron = first + i % count;
  const float* bias = rule.vectors.bias;
  const float lead = leads[i] * scales[token] + (bias != nullptr ? bias[neuron] : 0);
  const float follower = rule.gated ? followers[i] * scales[token] : 0;
  leads[i] =
      rule.choice.selects(token, neuron) ? neuron_value(rule, token, neuron, lead, follower) : 0;
}

__device__ __forceinline__ void store_halves(const float (&values)[kStoreHalves], __half* out) {
  const auto pair = [&](unsigned i) {
    return __half_as_ushort(__float2half_rn(values[i])) |
           static_cast<unsigned>(__half_as_ushort(__float2half_rn(values[i + 1]))) << 16;
  };
  *reinterpret_cast<uint4*>(out) = make_uint4(pair(0), pair(2), pair(4), pair(6));
}

template <Coding kCoding>
__device__ __forceinline__ void read_floats(const std::byte* row, unsigned column,
                                            float (&values)[kStoreHalves]) {
#pragma unroll
  for (unsigned first = 0; first < kStoreHalves; first += kLoadWeights<kCoding>) {
    const uint4 words = load_weights(row + code_bytes(kCoding, column + first));
#pragma unroll
    for (unsigned i = 0; i < kLoadWeights<kCoding>; ++i) {
      values[first + i] = float_of<kCoding>(words, i);
    }
  }
}

// The codes of eight columns from `column` on. Their group's words lie `word_stride` apart.
template <Coding kCoding>
__device__ __forceinline__ void read_codes(const unsigned* group_words, unsigned word_stride,
                                           unsigned column, float (&values)[kStoreHalves]) {
  constexpr unsigned kGroupWords = code_bytes(kCoding, kGroup) / 4;
#pragma unroll
  for (unsigned first = 0; first < kStoreHalves; first += 4) {
    const unsigned within = column % kGroup + first;
    const unsigned word = __ldg(group_words + within / 4 % kGroupWords * word_stride);
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
      const unsigned byte = word >> 8 * i;
      values[first + i] = static_cast<float>(
          kCoding == Coding::kLinear8
              ? static_cast<int8_t>(byte)
              : static_cast<int>(byte >> (within < kGroup / 2 ? 0 : 4) & 15) - kLinear4Zero);
    }
  }
}

// In these two, a thread writes eight columns.
template <Coding kCoding>
__global__ void __launch_bounds__(kBlock)
    rows_to_halves_kernel(const RowMatrix matrix, unsigned first, unsigned count, __half* out) {
  const auto columns = static_cast<unsigned>(matrix.columns);
  const unsigned index = thread_number() * kStoreHalves;
  if (index / columns >= count) return;
  const std::byte* row = matrix.row(first + index / columns);
  const unsigned column = index % columns;
  float values[kStoreHalves];
  if constexpr (is_float(kCoding)) {
    read_floats<kCoding>(row, column, values);
  } else {
    const unsigned tile_start = column - column % kTile;
    const unsigned lanes = min(columns - tile_start, unsigned{kTile}) / kGroup;
    const auto* tile = reinterpret_cast<const unsigned*>(row + code_bytes(kCoding, tile_start));
    read_codes<kCoding>(tile + column % kTile / kGroup, lanes, column, values);
    const float scale = __half2float(
        reinterpret_cast<const __half*>(row + code_bytes(kCoding, columns))[column / kGroup]);
#pragma unroll
    for (float& value : values) value *= scale;
  }
  store_halves(values, out + index);
}

__device__ __forceinline__ unsigned group_of(const DownMatrix& matrix, unsigned neuron) {
  unsigned low = 0;
  for (auto high = static_cast<unsigned>(matrix.groups); high - low > 1;) {
    const unsigned middle = (low + high) / 2;
    const bool below = __ldg(matrix.group_starts + middle) <= neuron;
    low = below ? middle : low;
    high = below ? high : middle;
  }
  return low;
}

template <Coding kCoding>
__global__ void __launch_bounds__(kBlock)
    down_to_halves_kernel(const DownMatrix matrix, unsigned first, unsigned count, __half* out) {
  const auto width = static_cast<unsigned>(matrix.width);
  const unsigned index = thread_number() * kStoreHalves;
  if (index / width >= count) return;
  const unsigned neuron = first + index / width;
  const unsigned column = index % width;
  const std::byte* row = matrix.codes + neuron * code_bytes(kCoding, width);
  float values[kStoreHalves];
  if constexpr (is_float(kCoding)) {
    read_floats<kCoding>(row, column, values);
  } else {
    const std::byte* block = row + code_bytes(kCoding, column - column % kGroup);
    read_codes<kCoding>(reinterpret_cast<const unsigned*>(block), 1, column, values);
    const uint4 scales = __ldg(reinterpret_cast<const uint4*>(
        matrix.scales + size_t{group_of(matrix, neuron)} * width + column));
#pragma unroll
    for (unsigned i = 0; i < kStoreHalves; ++i) values[i] *= float_of<Coding::kF16>(scales, i);
  }
  store_halves(values, out + index);
}

}  // namespace

void scale_to_halves(cudaStream_t stream, const float* in, size_t tokens, size_t width,
                     const ScaledHalves& out) {
  launch(stream, {tokens, kBlock, kReduceBytes}, scale_to_halves_kernel, in, width, out);
}

void unscale(cudaStream_t stream, const float* products, const float* scales, const float* bias,
             size_t tokens, size_t width, bool accumulate, float* out, size_t out_stride) {
  launch(stream, Grid::for_threads(tokens * width), unscale_kernel, products, scales, bias, tokens,
         width, accumulate, out, out_stride);
}

void apply_rule(cudaStream_t stream, const FfnRule& rule, size_t first, size_t count, float* leads,
                const float* followers, const float* scales, size_t tokens) {
  launch(stream, Grid::for_threads(tokens * count), apply_rule_kernel, rule, first, count, leads,
         followers, scales, tokens);
}

void rows_to_halves(cudaStream_t stream, const RowMatrix& matrix, size_t first, size_t count,
                    __half* out) {
  with_coding(matrix.coding, [&](auto coding) {
    launch(stream, Grid::for_threads(count * matrix.columns / kStoreHalves),
           rows_to_halves_kernel<decltype(coding)::value>, matrix, first, count, out);
  });
}

void down_to_halves(cudaStream_t stream, const DownMatrix& matrix, size_t first, size_t count,
                    __half* out) {
  with_coding(matrix.coding, [&](auto coding) {
    launch(stream, Grid::for_threads(count * matrix.width / kStoreHalves),
           down_to_halves_kernel<decltype(coding)::value>, matrix, first, count, out);
  });
}

}  // namespace hearth::cuda
