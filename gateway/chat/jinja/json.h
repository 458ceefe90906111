#pragma once

#include <optional>
#include <string_view>

#include "gateway/chat/jinja/value.h"

namespace hearth::jinja {

// The arguments of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator{", "};
  Text key_separator{": "};
};

Text write_json(const Value& value, const JsonStyle& style, Budget& budget);

// Objects keep their order, and all strings have Origin::kInput. `name` is for the error. An
// integer past 64 bits is bad input, or else becomes a float.
Value read_json(std::string_view json, std::string_view name, bool rounds_integers = false);

}  // namespace hearth::jinja
