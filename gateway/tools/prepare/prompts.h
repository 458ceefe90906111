#pragma once

#include <cstddef>
#include <string_view>

#include "gateway/tools/prepare/text_kind.h"

namespace hearth {

// The start of a passage that the model writes for its own calibration.
struct SeedPrompt {
  TextKind kind;  // For chat it is a user's message, if the model has a chat format.
  std::string_view text;
};

// For the passage with this number. The kinds take turns, so that any run of passages has each.
const SeedPrompt& seed_prompt(size_t number);

}  // namespace hearth
