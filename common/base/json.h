#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string_view>
#include <unordered_map>

namespace hearth {

using Json = nlohmann::json;
// It keeps the order of an object's keys, and finds one in linear time.
using OrderedJson = nlohmann::ordered_json;

// Parses a JSON object. Anything else, or nesting deep enough to overflow the stack of code that
// copies or prints it, is bad input. `name` is for the error.
Json parse_json_object(std::string_view text, std::string_view name);

// The same, in order. An object with thousands of keys is bad input too.
OrderedJson parse_ordered_object(std::string_view text, std::string_view name);

// As parse_json_object, for a file's text, which may also hold the `NaN`, `Infinity` and
// `-Infinity` that Python writes.
Json parse_json_file(std::string_view text, std::string_view name);

Json read_json_object(const std::filesystem::path& path);

// The text of each object in `root`, as views of the `text` that it was parsed from.
using JsonSources = std::unordered_map<const Json*, std::string_view>;
JsonSources find_sources(const Json& root, std::string_view text);

// Throws Json::exception for a negative number or a float, which get() would cast.
inline uint64_t exact_size(const Json& value) {
  return value.get_ref<const Json::number_unsigned_t&>();
}

}  // namespace hearth
