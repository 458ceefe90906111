#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/base/error.h"
#include "common/neurons/selection.h"

namespace hearth {

// Some tokens through a set of neurons. A view.
struct FfnJob {
  std::span<const float> input;           // [tokens][width]
  std::span<const Selection> selections;  // One per token.
  std::span<float> output;                // [tokens][width], overwritten.
  // Reads a neuron's remaining rows even where its activation is zero. The output is the same.
  bool no_skip = false;
  float threshold = 0;  // For the tokens that select by it.

  size_t tokens() const { return selections.size(); }

  // The job of some of its tokens.
  FfnJob slice(size_t first, size_t count) const {
    const size_t width = input.size() / tokens();
    return {input.subspan(first * width, count * width), selections.subspan(first, count),
            output.subspan(first * width, count * width), no_skip, threshold};
  }
};

struct FfnStats {
  uint64_t neurons_run = 0;    // Selected neurons, summed over the tokens.
  uint64_t bytes_read = 0;     // Of weights. A row that serves several tokens at once counts once.
  uint64_t neurons_fired = 0;  // Those of neurons_run whose value passed, and was not zero.

  FfnStats& operator+=(const FfnStats& other) {
    neurons_run += other.neurons_run;
    bytes_read += other.bytes_read;
    neurons_fired += other.neurons_fired;
    return *this;
  }
};

inline void check_neuron_list(std::span<const uint32_t> neurons, size_t limit,
                              const char* item = "neuron") {
  for (size_t i = 0; i < neurons.size(); ++i) {
    if (neurons[i] >= limit)
      bad_input("{} {} is out of range: there are {}", item, neurons[i], limit);
    if (i > 0 && neurons[i] <= neurons[i - 1]) {
      bad_input("a list of {}s must ascend, but {} follows {}", item, neurons[i], neurons[i - 1]);
    }
  }
}

}  // namespace hearth
