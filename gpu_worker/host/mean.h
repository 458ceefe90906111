#pragma once

#include <array>
#include <cstddef>

namespace hearth {

// Of term(x) over the values.
template <typename Term>
float mean_of(const float* values, size_t count, Term term) {
  constexpr size_t kChains = 16;  // Independent sums, which the compiler may vectorize.
  std::array<float, kChains> sums{};
  size_t first = 0;
  for (; first + kChains <= count; first += kChains) {
    for (size_t i = 0; i < kChains; ++i) sums[i] += term(values[first + i]);
  }
  for (; first < count; ++first) sums[0] += term(values[first]);
  float total = 0;
  for (const float sum : sums) total += sum;
  return total / static_cast<float>(count);
}

}  // namespace hearth
