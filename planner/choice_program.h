#pragma once

#include <cstddef>
#include <limits>
#include <optional>
#include <vector>

namespace hearth {

// The placement as an integer program: take one option for each part of the model, so that the sum
// of their times is least.
struct ChoiceProgram {
  struct Option {
    double seconds = 0;
    size_t vram = 0;
    size_t ram = 0;
    bool on_gpu = false;
  };

  Option total(const std::vector<size_t>& choice) const;
  bool allows(const std::vector<size_t>& choice) const;  // By its sizes.

  std::vector<std::vector<Option>> parts;
  size_t layers = 0;  // The first parts. One that is on the GPU has the later ones there too.
  size_t vram = 0;
  size_t ram = std::numeric_limits<size_t>::max();
};

// For each part, the number of its option; nothing if no choice was found within the limits, which
// are never exceeded. A small program gets its optimum. A large one gets the best that a bounded
// search finds, which is the same on every run.
std::optional<std::vector<size_t>> solve_program(const ChoiceProgram& program);

}  // namespace hearth
