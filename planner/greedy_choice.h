#pragma once

#include "planner/choice_program.h"

namespace hearth {

// For each part, some of its options, the smallest first.
using Offers = std::vector<std::vector<size_t>>;

// A good choice, at once, for the solver to improve on: with many layers that are alike, its own
// search may find none. Nothing if RAM rules out each that this tries.
std::optional<std::vector<size_t>> choose_greedily(const ChoiceProgram& program,
                                                   const Offers& offers);

}  // namespace hearth
