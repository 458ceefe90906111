#pragma once

#include <span>
#include <string_view>

namespace hearth {

// The start of a passage that the model writes for its own calibration.
struct SeedPrompt {
  bool chat;  // A user's message, if the model has a chat format.
  std::string_view text;
};

// Prose, chat, code and other languages take turns, so that any run of them has each kind.
std::span<const SeedPrompt> seed_prompts();

}  // namespace hearth
