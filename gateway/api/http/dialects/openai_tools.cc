#include "gateway/api/http/dialects/openai_tools.h"

#include "gateway/api/http/dialects/openai_request.h"

namespace hearth::http {
namespace {

JsonField inner(const JsonField& object, std::string_view key) {
  if (!object.is_object()) object.reject("must be an object");
  return object[key].present() ? object[key] : object;
}

OutputFormat schema_format(const JsonField& schema) {
  return {OutputFormat::Kind::kJsonSchema,
          schema.is_text() ? schema.text() : std::string(schema.source()),
          {},
          schema.place()};
}

}  // namespace

std::vector<Tool> read_tools(const JsonField& body) {
  std::vector<Tool> tools;
  body["tools"].for_each_item([&](const JsonField& tool) {
    const JsonField function = inner(tool, "function");
    allow_only(tool["type"], {"function"});
    const JsonField parameters = function["parameters"];
    tools.push_back(Tool::of(function.get<std::string>("name"),
                             function.find<std::string>("description"),
                             parameters.present() ? std::string(parameters.source()) : "",
                             function["strict"].flag_or(false)));
    if (tool["function"].present()) tools.back().json = tool.source();
  });
  return tools;
}

ToolChoice read_tool_choice(const JsonField& body) {
  ToolChoice choice{.parallel = body["parallel_tool_calls"].flag_or(true)};
  const JsonField given = body["tool_choice"];
  const auto read_mode = [&](const JsonField& mode) {
    allow_only(mode, {"auto", "none", "required", "any"});
    if (mode.present() && mode.json() != "auto")
      choice.mode = mode.json() == "none" ? ToolChoice::Mode::kNone : ToolChoice::Mode::kRequired;
  };
  const auto add_name = [&](const JsonField& tool) {
    choice.names.push_back(inner(tool, "function").get<std::string>("name"));
    allow_only(tool["type"], {"function"});
  };
  if (!given.is_object()) {
    read_mode(given);
  } else if (given["type"].json() == "allowed_tools") {
    const JsonField allowed = inner(given, "allowed_tools");
    read_mode(allowed["mode"]);
    allowed["tools"].for_each_item(add_name);
    if (choice.names.empty()) allowed["tools"].reject("must list at least one tool");
  } else {
    allow_only(given["type"], {"function"});
    choice = {.mode = ToolChoice::Mode::kRequired, .parallel = false};
    add_name(given);
  }
  return choice;
}

OutputFormat read_format_object(const JsonField& format) {
  if (!format.present()) return {};
  const JsonField type = format["type"];
  if (type.json() == "text") return {};
  const JsonField holder = inner(format, "json_schema");
  if (type.json() == "json_object" && !holder["schema"].present())
    return OutputFormat::any_object();
  if (type.json() != "json_object" && type.json() != "json_schema") type.unsupported();
  ignore(holder, {"name", "description", "strict"});
  return schema_format(holder["schema"]);
}

OutputFormat read_output_format(const JsonField& body) {
  using Kind = OutputFormat::Kind;
  OutputFormat format = read_format_object(body["response_format"]);
  const auto offer = [&](Kind kind, std::initializer_list<JsonField> fields) {
    for (const JsonField& field : fields) {
      if (!field.present() || (field.is_text() && field.text().empty())) continue;
      if (format.kind != Kind::kAny) field.reject(fmt::format("cannot go with {}", format.field));
      format = kind == Kind::kJsonSchema ? schema_format(field)
               : kind == Kind::kChoices
                   ? OutputFormat{kind, "", field.as<std::vector<std::string>>(), field.place()}
                   : OutputFormat{kind, field.text(), {}, field.place()};
    }
  };
  const JsonField structured = body["structured_outputs"];
  offer(Kind::kJsonSchema, {body["json_schema"], body["guided_json"], structured["json"]});
  offer(Kind::kRegex, {body["guided_regex"], structured["regex"]});
  offer(Kind::kGrammar, {body["grammar"], body["guided_grammar"], structured["grammar"]});
  offer(Kind::kChoices, {body["guided_choice"], structured["choice"]});
  allow_only(structured["structural_tag"], {});
  return format.kind == Kind::kAny && structured["json_object"].flag_or(false)
             ? OutputFormat::any_object()
             : format;
}

}  // namespace hearth::http
