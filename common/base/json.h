#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string_view>

namespace hearth {

using Json = nlohmann::json;

// Parses a JSON object. Anything else, or nesting deep enough to overflow the stack of code that
// copies or prints it, is bad input. `name` is for the error.
Json parse_json_object(std::string_view text, std::string_view name);

// The same for a file's text, which may also hold the `NaN`, `Infinity` and `-Infinity` that Python
// writes.
Json parse_json_file(std::string_view text, std::string_view name);

Json read_json_object(const std::filesystem::path& path);

// Throws Json::exception for a negative number or a float, which get() would cast.
inline uint64_t exact_size(const Json& value) {
  return value.get_ref<const Json::number_unsigned_t&>();
}

}  // namespace hearth
