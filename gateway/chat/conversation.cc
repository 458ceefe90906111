#include "gateway/chat/conversation.h"

#include "common/base/json.h"
#include "gateway/text/unicode.h"

namespace hearth {

Tool Tool::of(std::string name, const std::optional<std::string>& description,
              std::string parameters, bool strict) {
  require_utf8(name + description.value_or(""), "a tool's name or description");
  // The schema goes in as text, which keeps its order, so it must be one object and no more.
  if (!parameters.empty()) parse_json_object(parameters, "a tool's parameters");
  std::string json = R"({"type": "function", "function": {"name": )" + Json(name).dump();
  if (description) json += R"(, "description": )" + Json(*description).dump();
  if (!parameters.empty()) json += R"(, "parameters": )" + parameters;
  return {std::move(name), std::move(parameters), strict, json + "}}"};
}

}  // namespace hearth
