#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace hearth {

// How the pairs of a head's components turn with the position. A plain value.
struct Rope {
  // How the frequencies are divided by `factor`, to stretch the original context.
  enum class Scaling {
    kNone,
    kLinear,  // All of them.
    kLlama3,  // The slow ones, with a blend towards the fast ones that is linear in their turns.
    kYarn,    // The same, with a blend that is linear in the number of the pair.
  };

  static constexpr float kStill = 1e30F;  // The divisor of a pair that does not turn.

  double base = 0;
  size_t width = 0;       // The head's first components, which turn. 0 with learned positions.
  size_t head_width = 0;  // Of the heads that it is for. It is set once they are in a Model.
  Scaling scaling = Scaling::kNone;
  double factor = 1;
  double original_context = 0;
  double slow_turns = 1;  // Over the original context.
  double fast_turns = 32;
  bool truncate = true;  // YaRN blends between whole pairs.
  double magnitude = 1;  // Multiplies what turns.
  // A further divisor for each pair, or none. LongRoPE has others for beyond the original context.
  std::vector<float> divisors, long_divisors;

  // Radians per position for each pair that turns, in a context of this length.
  std::vector<float> frequencies(size_t context) const;

  // Throws bad input for numbers that cannot be used. `available` is the width of a head, and
  // `origin` is for the error.
  void check(std::string_view origin, size_t available) const;

  // All that sets it apart from the plain rotation of a whole head, as text.
  std::string specifics() const;
};

// YaRN's usual magnitude.
double yarn_magnitude(double factor, double weight = 1);

}  // namespace hearth
