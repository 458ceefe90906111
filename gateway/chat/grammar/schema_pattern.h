#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

// A schema's `pattern` may match anywhere in a string, and xgrammar's must match all of it.
namespace hearth {

// Nothing if it needs what xgrammar would ignore or get wrong.
std::optional<std::string> whole_string_pattern(std::string_view pattern);

// The same for a string with a length, if the pattern just repeats one class of characters.
std::optional<std::string> pattern_with_length(std::string_view pattern, size_t min,
                                               std::optional<size_t> max);

// Whether `text` fits the pattern. Nothing if that cannot be told.
std::optional<bool> is_found_in(const std::string& pattern, const std::string& text);

// For the formats of which xgrammar's own patterns allow too much, such as 31 February, or cannot
// serve in a key.
std::optional<std::string> pattern_of_format(std::string_view format);

}  // namespace hearth
