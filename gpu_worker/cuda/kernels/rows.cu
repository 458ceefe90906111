// Matrices by row. A warp takes two rows, and its lanes read them 16 bytes at a time, side by side.

#include "gpu_worker/cuda/kernels/rule.cuh"

namespace hearth::cuda {
namespace {

constexpr unsigned kRowWarps = 4;
constexpr unsigned kWarpRows = 2;
constexpr unsigned kBlockRows = kRowWarps * kWarpRows;
constexpr unsigned kBatchTokens = 4;

// Enough loads in flight to hide their latency, and few enough to stay in registers.
template <unsigned kTokens>
constexpr int kUnroll = kTokens == 1 ? 4 : 2;

// A thread rounds four values, and eight threads share a group.
__global__ void __launch_bounds__(kBlock)
    quantize_kernel(const float* in, unsigned tokens, unsigned columns, InputTile* tiles) {
  constexpr unsigned kTileThreads = kTile / 4;
  const unsigned tiles_per_token = ceil_div(columns, kTile);
  const unsigned tile = thread_number() / kTileThreads;
  if (tile >= tokens * tiles_per_token) return;  // Whole warps.
  const unsigned within = thread_number() % kTileThreads;
  const unsigned column = tile % tiles_per_token * kTile + within * 4;
  float4 values = make_float4(0, 0, 0, 0);
  if (column < columns) {
    values =
        *reinterpret_cast<const float4*>(in + size_t{tile / tiles_per_token} * columns + column);
  }
  const int own = max(max(size_bits(values.x), size_bits(values.y)),
                      max(size_bits(values.z), size_bits(values.w)));
  const float largest = __int_as_float(reduce_lanes<kGroup / 4>(own, Larger()));
  const float factor = code_factor(largest);
  const auto code = [factor](float value) {
    return static_cast<unsigned>(__float2int_rn(value * factor)) & 0xFFU;
  };
  const unsigned group = within / (kGroup / 4);
  const unsigned word = within % (kGroup / 4);
  *reinterpret_cast<unsigned*>(tiles[tile].codes[word][group]) =
      code(values.x) | code(values.y) << 8 | code(values.z) << 16 | code(values.w) << 24;
  if (word == 0) tiles[tile].scales[group] = largest / 127;
}

// What one warp works on.
template <unsigned kTokens>
struct RowTask {
  const std::byte* rows[kWarpRows];
  unsigned tokens[kTokens];
  unsigned columns;
  float sums[kWarpRows][kTokens];
};

// Word `word` of a group's codes against the inputs' words for it; 4-bit codes need two.
template <Coding kCoding>
__device__ __forceinline__ float dot_word(unsigned word, unsigned front, unsigned back) {
  const auto first = static_cast<int>(front);
  if constexpr (kCoding == Coding::kLinear8) {
    return static_cast<float>(__dp4a(static_cast<int>(word), first, 0));
  }
  return static_cast<float>(
      __dp4a(low_nibbles(word), first, __dp4a(high_nibbles(word), static_cast<int>(back), 0)));
}

// A load holds the same word of four groups of a tile.
template <Coding kCoding, unsigned kTokens>
__device__ __forceinline__ void dot_full_tiles(RowTask<kTokens>& task, const InputTile* tiles) {
  constexpr unsigned kTileLoads = kTile / kLoadWeights<kCoding>;
  const unsigned loads = task.columns / kTile * kTileLoads;
  const unsigned tiles_per_token = ceil_div(task.columns, kTile);
  const unsigned scale_offset = code_bytes(kCoding, task.columns);
  const unsigned word = lane_number() % kTileLoads / 2;
  const unsigned group = lane_number() % 2 * 4;
#pragma unroll kUnroll < kTokens>
  for (unsigned load = lane_number(); load < loads; load += kWarp) {
    const unsigned tile = load / kTileLoads;
    uint4 codes[kWarpRows];
    uint2 scales[kWarpRows];
#pragma unroll
    for (unsigned r = 0; r < kWarpRows; ++r) {
      codes[r] = load_weights(task.rows[r] + load * kLoadBytes);
      scales[r] = __ldg(reinterpret_cast<const uint2*>(
          task.rows[r] + scale_offset + (tile * kTileGroups + group) * sizeof(__half)));
    }
#pragma unroll
    for (unsigned t = 0; t < kTokens; ++t) {
      const InputTile& input = tiles[task.tokens[t] * tiles_per_token + tile];
      const uint4 front = __ldg(reinterpret_cast<const uint4*>(input.codes[word][group]));
      uint4 back = front;
      if constexpr (kCoding == Coding::kLinear4) {
        back = __ldg(reinterpret_cast<const uint4*>(input.codes[word + 4][group]));
      }
      const uint4 input_scales = __ldg(reinterpret_cast<const uint4*>(input.scales + group));
#pragma unroll
      for (unsigned r = 0; r < kWarpRows; ++r) {
#pragma unroll
        for (unsigned i = 0; i < 4; ++i) {
          const float scale = half_of(i < 2 ? scales[r].x : scales[r].y, i % 2) *
                              float_of<Coding::kF32>(input_scales, i);
          task.sums[r][t] +=
              scale * dot_word<kCoding>(word_of(codes[r], i), word_of(front, i), word_of(back, i));
        }
      }
    }
  }
}

// The words of a short last tile are not aligned for wide loads.
template <Coding kCoding, unsigned kTokens>
__device__ __forceinline__ void dot_tail(RowTask<kTokens>& task, const InputTile* tiles) {
  constexpr unsigned kGroupWords = code_bytes(kCoding, kGroup) / 4;
  const unsigned tile = task.columns / kTile;
  const unsigned groups = task.columns % kTile / kGroup;
  for (unsigned i = lane_number(); i < groups * kGroupWords; i += kWarp) {
    const unsigned word = i / groups;
    const unsigned group = i % groups;
#pragma unroll
    for (unsigned r = 0; r < kWarpRows; ++r) {
      const auto* words = reinterpret_cast<const unsigned*>(task.rows[r]);
      const auto* scales =
          reinterpret_cast<const __half*>(task.rows[r] + code_bytes(kCoding, task.columns));
      const unsigned codes = __ldg(words + tile * kTileGroups * kGroupWords + i);
      const float scale = __half2float(scales[tile * kTileGroups + group]);
#pragma unroll
      for (unsigned t = 0; t < kTokens; ++t) {
        const InputTile& input = tiles[task.tokens[t] * (tile + 1) + tile];
        const auto input_word = [&](unsigned k) {
          return *reinterpret_cast<const unsigned*>(input.codes[k][group]);
        };
        task.sums[r][t] += scale * input.scales[group] *
                           dot_word<kCoding>(codes, input_word(word), input_word(word | 4));
      }
    }
  }
}

template <Coding kCoding, unsigned kTokens>
__device__ __forceinline__ void dot_floats(RowTask<kTokens>& task, const float* in) {
  constexpr unsigned kWeights = kLoadWeights<kCoding>;
#pragma unroll kUnroll < kTokens>
  for (unsigned load = lane_number(); load < task.columns / kWeights; load += kWarp) {
    uint4 weights[kWarpRows];
#pragma unroll
    for (unsigned r = 0; r < kWarpRows; ++r) {
      weights[r] = load_weights(task.rows[r] + load * kLoadBytes);
    }
#pragma unroll
    for (unsigned t = 0; t < kTokens; ++t) {
      const float* input = in + size_t{task.tokens[t]} * task.columns + load * kWeights;
#pragma unroll
      for (unsigned first = 0; first < kWeights; first += 4) {
        const uint4 values = __ldg(reinterpret_cast<const uint4*>(input + first));
#pragma unroll
        for (unsigned r = 0; r < kWarpRows; ++r) {
#pragma unroll
          for (unsigned i = 0; i < 4; ++i) {
            task.sums[r][t] +=
                float_of<kCoding>(weights[r], first + i) * float_of<Coding::kF32>(values, i);
          }
        }
      }
    }
  }
}

struct RowTarget {
  const std::byte* data;
  float* out;
  const float* bias;
  unsigned rows;
  unsigned first_block;  // Of rows. Past the last block for a target that is not in use.
};

struct RowJob {
  RowTarget first, second, third;
  const float* in;
  const InputTile* tiles;
  RowFilter filter;
  unsigned stride, columns, tokens;
  bool accumulate;
};

// Neighbouring blocks take the same rows for different tokens, and so find them in L2.
template <Coding kCoding, unsigned kTokens>
__global__ void __launch_bounds__(kRowWarps* kWarp, kTokens == 1 ? 4 : 3)
    rows_kernel(const RowJob job) {
  const unsigned batches = ceil_div(job.tokens, kTokens);
  const unsigned block = blockIdx.x / batches;
  const unsigned first_token = blockIdx.x % batches * kTokens;
  const RowTarget target = block >= job.third.first_block    ? job.third
                           : block >= job.second.first_block ? job.second
                                                             : job.first;
  const unsigned first_row = (block - target.first_block) * kBlockRows + warp_number() * kWarpRows;
  if (first_row >= target.rows) return;

  // Lane r * kTokens + t looks after the result for row r and token t.
  const unsigned row = first_row + lane_number() / kTokens;
  const unsigned token = first_token + lane_number() % kTokens;
  const size_t index = size_t{token} * target.rows + row;
  const bool exists =
      lane_number() < kWarpRows * kTokens && row < target.rows && token < job.tokens;
  const RowFilter& filter = job.filter;
  const bool wanted =
      exists && filter.rule.choice.selects(token, row) &&
      (filter.leads == nullptr || needs_follower(filter.rule, token, row, filter.leads[index]));
  const unsigned wanted_lanes = __ballot_sync(kAllLanes, wanted);

  float result = 0;
  if (wanted_lanes != 0) {
    // A row that nobody wants is replaced by its partner, and a missing token by the last.
    RowTask<kTokens> task{};
    task.columns = job.columns;
    const bool wants_first = (wanted_lanes & ((1U << kTokens) - 1)) != 0;
    const bool wants_second = wanted_lanes >> kTokens != 0;
    task.rows[0] = target.data + size_t{first_row + (wants_first ? 0 : 1)} * job.stride;
    task.rows[1] = target.data + size_t{first_row + (wants_second ? 1 : 0)} * job.stride;
#pragma unroll
    for (unsigned t = 0; t < kTokens; ++t) task.tokens[t] = min(first_token + t, job.tokens - 1);

    if constexpr (is_float(kCoding)) {
      dot_floats<kCoding>(task, job.in);
    } else {
      dot_full_tiles<kCoding>(task, job.tiles);
      dot_tail<kCoding>(task, job.tiles);
    }
#pragma unroll
    for (unsigned i = 0; i < kWarpRows * kTokens; ++i) {
      const float sum = reduce_lanes(task.sums[i / kTokens][i % kTokens], Plus());
      if (wanted && i == lane_number()) result = sum;
    }
  }
  if constexpr (kCoding == Coding::kLinear4) result *= kNibbleFactor;
  if (wanted && target.bias != nullptr) result += target.bias[row];
  if (exists) target.out[index] = job.accumulate ? target.out[index] + result : result;
}

}  // namespace

void quantize_inputs(cudaStream_t stream, const float* in, size_t tokens, size_t columns,
                     InputTile* tiles) {
  launch(stream, Grid::for_threads(tokens * round_up(columns, kTile) / 4), quantize_kernel, in,
         tokens, columns, tiles);
}

void multiply_rows(cudaStream_t stream, const MultiplyOp& op, const InputTile* tiles,
                   const RowFilter& filter) {
  // Matrices of one coding share a launch, so that small ones still fill the GPU.
  for (size_t next = 0; next < op.count;) {
    const RowMatrix& matrix = op.products[next].matrix;
    constexpr RowTarget kUnused{nullptr, nullptr, nullptr, 0, 0xFFFFFFFFU};
    std::array<RowTarget, 3> targets = {kUnused, kUnused, kUnused};
    unsigned blocks = 0;
    for (RowTarget& target : targets) {
      if (next == op.count || op.products[next].matrix.coding != matrix.coding) break;
      const MultiplyOp::Product& product = op.products[next++];
      target = {product.matrix.data, product.out, product.bias,
                static_cast<unsigned>(product.matrix.rows), blocks};
      blocks += ceil_div(target.rows, kBlockRows);
    }
    const RowJob job{targets[0],
                     targets[1],
                     targets[2],
                     op.in,
                     tiles,
                     filter,
                     static_cast<unsigned>(matrix.stride()),
                     static_cast<unsigned>(matrix.columns),
                     static_cast<unsigned>(op.tokens),
                     op.accumulate};
    with_coding(matrix.coding, [&](auto coding) {
      constexpr Coding kCoding = decltype(coding)::value;
      launch(stream, {blocks * ceil_div(op.tokens, kBatchTokens), kRowWarps * kWarp},
             op.tokens == 1 ? rows_kernel<kCoding, 1> : rows_kernel<kCoding, kBatchTokens>, job);
    });
  }
}

}  // namespace hearth::cuda
