#include "common/model/rope.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "common/base/error.h"

namespace hearth {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// From 0 for a pair that keeps its frequency, to 1 for one that takes the whole factor.
double stretched_share(const Rope& rope, size_t pair, double frequency) {
  if (rope.scaling == Rope::Scaling::kNone) return 0;
  if (rope.scaling == Rope::Scaling::kLinear) return 1;
  if (rope.scaling == Rope::Scaling::kLlama3) {
    const double turns = rope.original_context * frequency / kTurn;
    if (turns > rope.fast_turns || turns <= rope.slow_turns) return turns > rope.fast_turns ? 0 : 1;
    return (rope.fast_turns - turns) / (rope.fast_turns - rope.slow_turns);
  }
  const auto pair_with = [&](double turns) {
    return rope.width * std::log(rope.original_context / (turns * kTurn)) /
           (2 * std::log(rope.base));
  };
  double first = pair_with(rope.fast_turns);
  double last = pair_with(rope.slow_turns);
  first = std::max(rope.truncate ? std::floor(first) : first, 0.0);
  last = std::min(rope.truncate ? std::ceil(last) : last, rope.width - 1.0);
  return std::clamp((pair - first) / (first == last ? 0.001 : last - first), 0.0, 1.0);
}

}  // namespace

std::vector<float> Rope::frequencies(size_t context) const {
  const bool is_long = !long_divisors.empty() && context > original_context;
  const std::vector<float>& chosen = is_long ? long_divisors : divisors;
  std::vector<float> result;
  for (size_t pair = 0; pair < width / 2; ++pair) {
    // Rounded to float where transformers rounds, so that far positions turn by the same angle.
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(width);
    const float period = std::pow(static_cast<float>(base), exponent);
    const bool still = !chosen.empty() && chosen[pair] >= kStill;
    const float plain = still ? 0 : 1 / (chosen.empty() ? period : chosen[pair] * period);
    result.push_back(
        static_cast<float>(std::lerp(plain, plain / factor, stretched_share(*this, pair, plain))));
  }
  return result;
}

void Rope::check(std::string_view origin, size_t available) const {
  const auto require = [&](std::string_view what, double value, double least) {
    if (value >= least && value <= kStill) return;
    bad_input("{}: the RoPE {} is {}, which is not usable", origin, what, value);
  };
  constexpr double kPositive = 1e-6;
  if (width == 0 || width % 2 != 0 || width > available) {
    bad_input("{}: RoPE cannot turn {} of a head's {} components", origin, width, available);
  }
  require("base", base, scaling == Scaling::kYarn ? 1 + kPositive : 1);
  require("scaling factor", factor, kPositive);
  require("attention factor", magnitude, kPositive);
  if (scaling > Scaling::kLinear || !long_divisors.empty()) {
    require("original context", original_context, 1);
    require("lower bound of turns", slow_turns, kPositive);
    require("upper bound of turns", fast_turns, slow_turns);
  }
  for (const std::vector<float>* list : {&divisors, &long_divisors}) {
    if (!list->empty() && list->size() != width / 2) {
      bad_input("{}: RoPE has {} factors for {} pairs", origin, list->size(), width / 2);
    }
    for (const float divisor : *list) require("factor of a pair", divisor, kPositive);
  }
}

std::string Rope::specifics() const {
  const bool plain = scaling == Scaling::kNone && magnitude == 1 && divisors.empty();
  if (width == 0 || (plain && width == head_width)) return "";
  return fmt::format(" rope {} {} {} {} {} {} {} {:.4e} {} {}", width, static_cast<int>(scaling),
                     factor, original_context, slow_turns, fast_turns, truncate, magnitude,
                     fmt::join(divisors, ","), fmt::join(long_divisors, ","));
}

double yarn_magnitude(double factor, double weight) {
  return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor);
}

}  // namespace hearth
