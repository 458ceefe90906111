// `down` by neuron. A warp takes one group of neurons over a panel of 512 bytes of their rows, and
// reads only the rows whose activation is not zero. A block adds its eight groups in order, and a
// second kernel adds the blocks in order.

#include "gpu_worker/cuda/kernels/rule.cuh"

namespace hearth::cuda {
namespace {

constexpr unsigned kDownWarps = kBlock / kWarp;
constexpr unsigned kRowsInFlight = 8;

template <Coding kCoding>
constexpr unsigned kPanelColumns = kWarp* kLoadWeights<kCoding>;

// A lane's sums in shared memory, in vectors of four, padded so that lanes meet different banks.
template <Coding kCoding>
constexpr unsigned kLaneVectors = kLoadWeights<kCoding> / 4 | 1;

// One warp's group, as a lane sees it.
struct DownTask {
  const std::byte* codes;  // This lane's 16 bytes of the group's first row.
  unsigned stride;
  bool has_columns;  // False past the edge of the matrix.
  unsigned rows;     // A bit for each row that is still to be read.
};

// Takes the next rows off the task. Where they run out, the weights and factors are zero.
template <typename Factor>
__device__ __forceinline__ void load_rows(DownTask& task, Factor own_factor,
                                          uint4 (&weights)[kRowsInFlight],
                                          Factor (&factors)[kRowsInFlight]) {
#pragma unroll
  for (unsigned i = 0; i < kRowsInFlight; ++i) {
    const bool any = task.rows != 0;
    const int row = any ? __ffs(static_cast<int>(task.rows)) - 1 : 0;
    task.rows &= task.rows - 1;
    weights[i] = make_uint4(0, 0, 0, 0);
    if (any && task.has_columns) weights[i] = load_weights(task.codes + row * task.stride);
    const Factor factor = __shfl_sync(kAllLanes, own_factor, row);
    factors[i] = any ? factor : Factor{0};
  }
}

// From a word of each of four rows, to a word for each byte position that holds all four rows.
__device__ __forceinline__ uint4 transpose_bytes(unsigned a, unsigned b, unsigned c, unsigned d) {
  const unsigned ab_front = __byte_perm(a, b, 0x5140);
  const unsigned cd_front = __byte_perm(c, d, 0x5140);
  const unsigned ab_back = __byte_perm(a, b, 0x7362);
  const unsigned cd_back = __byte_perm(c, d, 0x7362);
  return make_uint4(__byte_perm(ab_front, cd_front, 0x5410),
                    __byte_perm(ab_front, cd_front, 0x7632), __byte_perm(ab_back, cd_back, 0x5410),
                    __byte_perm(ab_back, cd_back, 0x7632));
}

template <Coding kCoding>
__device__ __forceinline__ void sum_codes(DownTask task, int own_code,
                                          int (&sums)[kLoadWeights<kCoding>]) {
  while (task.rows != 0) {
    uint4 weights[kRowsInFlight];
    unsigned codes[kRowsInFlight];
    load_rows(task, static_cast<unsigned>(own_code) & 0xFFU, weights, codes);
#pragma unroll
    for (unsigned r = 0; r < kRowsInFlight; r += 4) {
      const auto four =
          static_cast<int>(codes[r] | codes[r + 1] << 8 | codes[r + 2] << 16 | codes[r + 3] << 24);
#pragma unroll
      for (unsigned w = 0; w < 4; ++w) {
        const uint4 by_byte =
            transpose_bytes(word_of(weights[r], w), word_of(weights[r + 1], w),
                            word_of(weights[r + 2], w), word_of(weights[r + 3], w));
#pragma unroll
        for (unsigned b = 0; b < 4; ++b) {
          const unsigned word = word_of(by_byte, b);
          const unsigned column = 4 * w + b;
          if constexpr (kCoding == Coding::kLinear8) {
            sums[column] = __dp4a(static_cast<int>(word), four, sums[column]);
          } else {
            sums[column] = __dp4a(low_nibbles(word), four, sums[column]);
            sums[column + 16] = __dp4a(high_nibbles(word), four, sums[column + 16]);
          }
        }
      }
    }
  }
}

// Returns which rows it read.
template <Coding kCoding>
__device__ __forceinline__ unsigned add_group(DownTask task, float activation, bool must_read,
                                              const uint16_t* scales,
                                              float (&out)[kLoadWeights<kCoding>]) {
  constexpr unsigned kColumns = kLoadWeights<kCoding>;
  if constexpr (is_float(kCoding)) {
    const unsigned rows = task.rows = __ballot_sync(kAllLanes, must_read || activation != 0);
    while (task.rows != 0) {
      uint4 weights[kRowsInFlight];
      float factors[kRowsInFlight];
      load_rows(task, activation, weights, factors);
#pragma unroll
      for (unsigned r = 0; r < kRowsInFlight; ++r) {
#pragma unroll
        for (unsigned i = 0; i < kColumns; ++i)
          out[i] += factors[r] * float_of<kCoding>(weights[r], i);
      }
    }
    return rows;
  } else {
    const float largest = __int_as_float(reduce_lanes(size_bits(activation), Larger()));
    const int code = __float2int_rn(activation * code_factor(largest));
    task.rows = __ballot_sync(kAllLanes, must_read || code != 0);
    int sums[kColumns] = {};
    sum_codes<kCoding>(task, code, sums);
    // A NaN has code 0, and reaches the output through the scale.
    if (!task.has_columns || (task.rows == 0 && largest == 0)) return task.rows;
    const float factor = largest / 127 * (kCoding == Coding::kLinear4 ? kNibbleFactor : 1);
#pragma unroll
    for (unsigned first = 0; first < kColumns; first += 8) {
      const uint4 halves = __ldg(reinterpret_cast<const uint4*>(scales + first));
#pragma unroll
      for (unsigned i = 0; i < 8; ++i) {
        out[first + i] =
            static_cast<float>(sums[first + i]) * (float_of<Coding::kF16>(halves, i) * factor);
      }
    }
    return task.rows;
  }
}

__device__ __forceinline__ void count_work(const DownOp& op, unsigned token, bool selected,
                                           bool followed, bool fired, unsigned down_rows) {
  const NeuronSet& set = op.neurons;
  const unsigned lead_rows = __popc(__ballot_sync(kAllLanes, selected));
  const unsigned follower_rows = __popc(__ballot_sync(kAllLanes, followed));
  const unsigned fired_count = __popc(__ballot_sync(kAllLanes, fired));
  if (lane_number() != 0 || lead_rows == 0) return;
  atomicAdd(&op.counters->neurons_run, static_cast<unsigned long long>(lead_rows));
  atomicAdd(&op.counters->neurons_fired, static_cast<unsigned long long>(fired_count));
  if (token != 0 || !op.count_bytes) return;
  const size_t gate_bytes = set.gate.stride();
  const size_t up_bytes = set.up.stride();
  const bool gate_leads = set.gated() && !set.vectors.up_leads;
  const size_t bytes = (gate_leads ? lead_rows : follower_rows) * gate_bytes +
                       (gate_leads ? follower_rows : lead_rows) * up_bytes +
                       __popc(down_rows) * set.down.stride() +
                       (down_rows != 0 ? set.down.group_scale_bytes() : 0);
  atomicAdd(&op.counters->bytes_read, static_cast<unsigned long long>(bytes));
}

// Neighbouring blocks take the same weights for different tokens, and so find them in L2.
template <Coding kCoding>
__global__ void __launch_bounds__(kBlock, 2) down_kernel(const DownOp op) {
  constexpr unsigned kColumns = kLoadWeights<kCoding>;
  constexpr unsigned kVectors = kColumns / 4;
  const DownMatrix& down = op.neurons.down;
  const auto width = static_cast<unsigned>(down.width);
  const auto tokens = static_cast<unsigned>(op.tokens);
  const unsigned panels = ceil_div(width, kPanelColumns<kCoding>);
  const unsigned token = blockIdx.x % tokens;
  const unsigned panel = blockIdx.x / tokens % panels;
  const unsigned part = blockIdx.x / tokens / panels;
  const unsigned group = part * kDownWarps + warp_number();

  float out[kColumns] = {};
  if (group < down.groups) {
    // Lent neurons bring their group starts from another process, hence the clamp.
    const unsigned end = min(down.group_starts[group + 1], static_cast<unsigned>(down.neurons));
    const unsigned first = min(down.group_starts[group], end);
    const FfnRule& rule = op.rule;
    const unsigned neuron = first + lane_number();
    const size_t index = token * down.neurons + neuron;
    const bool selected = neuron < end && rule.choice.selects(token, neuron);
    const float lead = selected ? op.leads[index] : 0;
    const bool followed = selected && rule.gated &&
                          (!rule.leads_first() || needs_follower(rule, token, neuron, lead));
    const float activation =
        selected ? neuron_value(rule, token, neuron, lead, followed ? op.followers[index] : 0) : 0;
    const unsigned column = panel * kPanelColumns<kCoding> + lane_number() * kColumns;
    const auto stride = static_cast<unsigned>(code_bytes(kCoding, width));
    const DownTask task{down.codes + size_t{first} * stride + code_bytes(kCoding, column), stride,
                        column < width, 0};
    const unsigned rows = add_group<kCoding>(
        task, activation, selected && rule.no_skip,
        is_float(kCoding) ? nullptr : down.scales + size_t{group} * width + column, out);
    if (panel == 0) count_work(op, token, selected, followed, activation != 0, rows);
  }

  auto* shared = shared_memory<float4>();
#pragma unroll
  for (unsigned v = 0; v < kVectors; ++v) {
    shared[threadIdx.x * kLaneVectors<kCoding> + v] =
        make_float4(out[4 * v], out[4 * v + 1], out[4 * v + 2], out[4 * v + 3]);
  }
  __syncthreads();

  const unsigned column = panel * kPanelColumns<kCoding> + threadIdx.x * 4;
  if (threadIdx.x >= kWarp * kVectors || column >= width) return;
  float4 total = make_float4(0, 0, 0, 0);
#pragma unroll
  for (unsigned warp = 0; warp < kDownWarps; ++warp) {
    const unsigned owner = warp * kWarp + threadIdx.x / kVectors;
    total = plus(total, shared[owner * kLaneVectors<kCoding> + threadIdx.x % kVectors]);
  }
  const size_t parts = ceil_div(down.groups, kDownWarps);
  *reinterpret_cast<float4*>(op.partials + (token * parts + part) * width + column) = total;
}

// Eight lanes share four columns, so that a short row still gives the GPU enough loads at once.
constexpr unsigned kSumLanes = 8;

__global__ void __launch_bounds__(kBlock)
    add_partials_kernel(const float4* partials, unsigned parts, unsigned vectors, unsigned tokens,
                        float4* sums) {
  const unsigned index = thread_number() / kSumLanes;
  if (index >= tokens * vectors) return;  // Whole warps: a row has a multiple of 8 vectors.
  const float4* column = partials + size_t{index / vectors} * parts * vectors + index % vectors;
  float4 total = make_float4(0, 0, 0, 0);
#pragma unroll 4
  for (unsigned part = threadIdx.x % kSumLanes; part < parts; part += kSumLanes) {
    total = plus(total, column[size_t{part} * vectors]);
  }
  total = make_float4(
      reduce_lanes<kSumLanes>(total.x, Plus()), reduce_lanes<kSumLanes>(total.y, Plus()),
      reduce_lanes<kSumLanes>(total.z, Plus()), reduce_lanes<kSumLanes>(total.w, Plus()));
  if (threadIdx.x % kSumLanes == 0) sums[index] = plus(sums[index], total);
}

}  // namespace

size_t down_partials(size_t groups) { return ceil_div(groups, kDownWarps); }

void project_down(cudaStream_t stream, const DownOp& op) {
  const DownMatrix& down = op.neurons.down;
  const size_t parts = down_partials(down.groups);
  with_coding(down.coding, [&](auto coding) {
    constexpr Coding kCoding = decltype(coding)::value;
    const Grid grid{op.tokens * ceil_div(down.width, kPanelColumns<kCoding>) * parts, kBlock,
                    kBlock * kLaneVectors<kCoding> * sizeof(float4)};
    launch(stream, grid, down_kernel<kCoding>, op);
  });
  const size_t vectors = down.width / 4;
  launch(stream, Grid::for_threads(op.tokens * vectors * kSumLanes), add_partials_kernel,
         reinterpret_cast<const float4*>(op.partials), parts, vectors, op.tokens,
         reinterpret_cast<float4*>(op.sums));
}

}  // namespace hearth::cuda
