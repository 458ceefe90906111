#pragma once

#include <span>

namespace hearth {

// If one of llama.cpp's flags is among the arguments, that is bad input which says what to use.
void refuse_flags_of_others(std::span<char* const> arguments);

}  // namespace hearth
