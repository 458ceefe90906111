#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The shapes of names. Whatever a user or a server says passes one of these checks before it
// becomes part of a path or a URL.
namespace hearth::hub {

struct ModelName {
  std::string repo;  // owner/name
  std::string tag;   // May be empty.
};

// Nothing if `text` looks like a path, or is not `owner/name`, `owner/name:TAG` or the address of a
// repository or of a GGUF file in it. The address of another branch than main is bad input.
std::optional<ModelName> parse_model_name(std::string_view text);

bool is_gguf_name(std::string_view path);

// A relative path that stays inside the folder it is joined to.
bool is_safe_file_name(std::string_view text);

// ASCII only, whatever the locale.
bool is_alphanumeric(char c);
std::string_view trim(std::string_view text);
std::optional<uint64_t> parse_count(std::string_view digits);

// Views of the parts between any of the `separators`, less the empty ones.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

}  // namespace hearth::hub
