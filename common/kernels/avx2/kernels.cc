#include "common/kernels/avx2/kernels.h"

#include <cpuid.h>

#include "common/kernels/avx2/simd.h"

namespace hearth::avx2 {
namespace {

HEARTH_AVX2_INLINE __m256 activate_lanes(Activation activation, __m256 x) {
  const __m256 zero = _mm256_setzero_ps();
  if (activation == Activation::kRelu) return _mm256_max_ps(zero, x);
  __m256 slope = x;
  if (activation == Activation::kGeluTanh) {
    slope = _mm256_mul_ps(x, _mm256_fmadd_ps(_mm256_mul_ps(x, x), _mm256_set1_ps(kGeluCubic),
                                             _mm256_set1_ps(kGeluLinear)));
  }
  return _mm256_div_ps(x, _mm256_add_ps(_mm256_set1_ps(1), exp_lanes(_mm256_sub_ps(zero, slope))));
}

HEARTH_AVX2 void activate(Activation activation, std::span<float> values) {
  size_t i = 0;
  for (; i + kLanes <= values.size(); i += kLanes) {
    _mm256_storeu_ps(&values[i], activate_lanes(activation, _mm256_loadu_ps(&values[i])));
  }
  if (i == values.size()) return;
  const __m256i rest = first_lanes(values.size() - i);
  _mm256_maskstore_ps(&values[i], rest,
                      activate_lanes(activation, _mm256_maskload_ps(&values[i], rest)));
}

HEARTH_AVX2 uint64_t read_memory(const std::byte* data, size_t bytes) {
  constexpr size_t kAhead = 1024;
  const size_t length = bytes / kMemoryStreams;
  __m256i sum = _mm256_setzero_si256();
  for (size_t offset = 0; offset < length; offset += kCacheLine) {
    for (size_t stream = 0; stream < kMemoryStreams; ++stream) {
      const std::byte* line = data + stream * length + offset;
      if (offset + kAhead < length) prefetch(line + kAhead);
      sum = _mm256_add_epi64(sum, _mm256_add_epi64(load_256(line), load_256(line + 32)));
    }
  }
  uint64_t lanes[4];
  store_256(lanes, sum);
  return lanes[0] + lanes[1] + lanes[2] + lanes[3];
}

}  // namespace

bool supported() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  return f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

const Kernels& kernels() {
  static constexpr Kernels kSet = {"avx2",     multiply, activate,   down_list,
                                   down_block, attend,   read_memory};
  return kSet;
}

}  // namespace hearth::avx2
