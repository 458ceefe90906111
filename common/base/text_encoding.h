#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace hearth {

inline constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

// The offset of the first byte that starts no whole character.
std::optional<size_t> find_invalid_utf8(std::string_view text);

// `character` must not lie past U+10FFFF.
void append_utf8(char32_t character, std::string& out);

// Bad input unless it is UTF-8 with no zero byte. Other encodings would often pass for UTF-8 but
// for those. `name` is for the error.
void require_utf8_text(std::string_view bytes, std::string_view name);

// All of a file or pipe, as UTF-8. Drops a byte order mark, converts from the encoding that the
// mark names, and changes nothing else. Any other encoding, or more than `max_bytes`, is bad input.
std::string read_as_utf8(const std::filesystem::path& path, size_t max_bytes);

}  // namespace hearth
