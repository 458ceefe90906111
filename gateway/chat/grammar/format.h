#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"

// The parts of a grammar, which xgrammar calls the formats of a structural tag.
namespace hearth::format {

using Format = OrderedJson;

inline Format literal(std::string_view text) { return {{"type", "const_string"}, {"value", text}}; }
inline Format regex(std::string_view pattern) { return {{"type", "regex"}, {"pattern", pattern}}; }
inline Format sequence(const std::vector<Format>& parts) {
  return {{"type", "sequence"}, {"elements", parts}};
}
inline Format either(const std::vector<Format>& parts) {
  return {{"type", "or"}, {"elements", parts}};
}
inline Format maybe(const Format& part) { return {{"type", "optional"}, {"content", part}}; }
inline Format repeated(const Format& part) { return {{"type", "star"}, {"content", part}}; }

inline Format text_without(const std::vector<std::string>& excluded) {
  return {{"type", "any_text"}, {"excludes", excluded}};
}

// Any text up to the first `end`, and that.
inline Format text_through(std::string_view end) {
  return sequence({text_without({std::string(end)}), literal(end)});
}

// `schema` is an enforceable one. A model that is stuck would write white space for ever.
inline Format json(const OrderedJson& schema, std::string_view style = "json") {
  constexpr int kMaxSpace = 24;
  return {{"type", "json_schema"},
          {"json_schema", schema},
          {"style", style},
          {"max_whitespace_cnt", kMaxSpace}};
}

inline Format little_space() { return regex("[ \\n]{0,3}"); }

}  // namespace hearth::format
