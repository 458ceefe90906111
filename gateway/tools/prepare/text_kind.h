#pragma once

#include <string_view>

namespace hearth {

// Text of different kinds stirs different neurons, so a budget is checked on each.
enum class TextKind { kProse, kChat, kCode, kOtherLanguage };

// From its characters alone, so chat and other languages in Latin letters mostly pass for prose.
TextKind guess_kind(std::string_view text);

}  // namespace hearth
