#include "gateway/chat/grammar/call_grammar.h"

#include <algorithm>
#include <array>

#include "gateway/chat/grammar/schema.h"
#include "gateway/chat/grammar/schema_merge.h"
#include "gateway/text/unicode.h"

namespace hearth {
namespace {

using format::Format;

// A pattern with no $A or $V.
Format fill_in(std::string_view pattern, std::string_view name) {
  const std::string text = replace_all(pattern, "$N", name);
  const size_t id = text.find("$I");
  if (id == std::string::npos) return format::literal(text);
  return format::sequence({format::literal(text.substr(0, id)), format::regex("[a-zA-Z0-9]{1,9}"),
                           format::literal(text.substr(id + 2))});
}

// The parts of a schema that are neither a reference nor a choice.
std::vector<const OrderedJson*> alternatives_of(const OrderedJson& schema,
                                                const OrderedJson& root) {
  std::vector<const OrderedJson*> seen = {&follow_references(schema, root)};
  for (size_t i = 0; i < seen.size(); ++i) {
    if (!seen[i]->contains("anyOf")) continue;
    for (const OrderedJson& branch : seen[i]->at("anyOf")) {
      const OrderedJson* part = &follow_references(branch, root);
      if (std::ranges::count(seen, part) == 0) seen.push_back(part);
    }
  }
  std::erase_if(seen, [](const OrderedJson* part) { return part->contains("anyOf"); });
  return seen;
}

// Then the value would never be known to have ended.
bool may_hold_a_tag(const std::string& pattern) {
  const std::string rest = replace_all(pattern, "\\.", "");
  return std::ranges::any_of(
      std::array{".", "[^", "\\D", "<", ":-@", " -~"},
      [&](const char* part) { return rest.find(part) != std::string::npos; });
}

// The parameters of one tool, where each has tags of its own. Borrows what it is given.
class TaggedArguments {
 public:
  TaggedArguments(const CallSyntax& syntax, const OrderedJson& root, bool strict,
                  SchemaBudget& budget)
      : syntax_(syntax), root_(root), strict_(strict), budget_(budget) {}

  Format write(const OrderedJson& object, std::map<std::string, JsonTypes>& signature) const {
    std::vector<Format> parts = {format::literal("")};
    for (const auto& item : object["properties"].items()) {
      const std::string& key = item.key();
      if (key.empty() || key.find_first_of("<>\"\n ") != std::string::npos)
        bad_input("this model's calls cannot have the parameter '{:.40}'", printable(key));
      const Format parameter =
          format::sequence({format::literal(replace_all(syntax_.before_value(), "$K", key)),
                            value(item.value(), signature[key])});
      const bool is_required =
          std::count(object["required"].begin(), object["required"].end(), key) > 0;
      parts.push_back(is_required ? parameter : format::maybe(parameter));
    }
    for (const char* keyword :
         {"minProperties", "maxProperties", "propertyNames", "patternProperties"})
      refuse_if_strict(object, keyword);
    if (object["properties"].empty() && object["additionalProperties"] != false) {
      const std::string_view before = syntax_.before_value();
      JsonTypes types;
      parts.push_back(
          format::repeated(format::sequence({format::literal(before.substr(0, before.find("$K"))),
                                             format::regex("[a-zA-Z0-9_.-]{1,64}"),
                                             format::literal(before.substr(before.find("$K") + 2)),
                                             value(object["additionalProperties"], types)})));
      signature[""] = types;
    }
    return format::sequence(parts);
  }

 private:
  void refuse_if_strict(const OrderedJson& schema, const char* keyword) const {
    if (schema.contains(keyword))
      SchemaMerger(root_, strict_, budget_)
          .cannot_enforce(keyword, "at the top of this model's calls");
  }

  // With what follows it.
  Format value(const OrderedJson& schema, JsonTypes& types) const {
    const std::string_view after = syntax_.after_value();
    const std::string_view end = syntax_.value_end();
    std::vector<Format> closed, choices;
    bool is_any = false;
    for (const OrderedJson* part : alternatives_of(schema, root_)) {
      const std::string type = part->value("type", "");
      if (part->contains("enum")) {
        for (const OrderedJson& item : part->at("enum")) {
          types.insert(json_type_of(item));
          closed.push_back(
              format::literal(item.is_string() ? item.get<std::string>() : item.dump()));
        }
      } else if (part->contains("pattern") && !may_hold_a_tag(part->at("pattern"))) {
        closed.push_back(format::regex(part->at("pattern").get<std::string>()));
      } else if (type.empty() || type == "string") {
        is_any |= type.empty();
        for (const char* keyword : {"minLength", "maxLength", "pattern"})
          refuse_if_strict(*part, keyword);
        choices.push_back(
            format::sequence({format::text_through(end),
                              format::literal(after.substr(after.find(end) + end.size()))}));
      } else {
        OrderedJson whole = *part;
        if (part->dump().find("\"$ref\"") != std::string::npos)
          whole["$defs"] = root_.value("$defs", OrderedJson::object());
        budget_.spend(whole.dump().size());
        closed.push_back(format::json(whole));
        // Some templates write these as Python does, and their models follow.
        if (type == "boolean" || type == "null")
          closed.push_back(format::regex(type == "null" ? "None" : "True|False"));
      }
      if (!type.empty()) types.insert(type);
    }
    if (is_any) types.clear();
    if (!closed.empty())
      choices.push_back(format::sequence({format::either(closed), format::literal(after)}));
    return format::either(choices);
  }

  const CallSyntax& syntax_;
  const OrderedJson& root_;
  bool strict_;
  SchemaBudget& budget_;
};

// Arguments are an object, whether or not the schema says so.
Format arguments_of(const Tool& tool, const CallSyntax& syntax,
                    std::map<std::string, JsonTypes>& signature, SchemaBudget& budget) {
  constexpr std::string_view kNone = R"({"type": "object", "additionalProperties": false})";
  const bool for_gemma = syntax.arguments == CallSyntax::Arguments::kGemma;
  const SchemaRules rules{tool.strict, for_gemma};
  OrderedJson schema =
      enforceable_schema(tool.parameters.empty() ? kNone : tool.parameters, rules, budget);
  if (schema.empty()) schema = enforceable_schema(R"({"type": "object"})");
  const std::vector<const OrderedJson*> objects = alternatives_of(schema, schema);
  if (!std::ranges::all_of(
          objects, [](const OrderedJson* part) { return part->value("type", "") == "object"; }))
    bad_input("the 'type' of its parameters must be object");
  if (syntax.arguments != CallSyntax::Arguments::kTagged)
    return format::json(schema, for_gemma ? "gemma" : "json");
  std::vector<Format> choices;
  choices.reserve(objects.size());
  for (const OrderedJson* object : objects)
    choices.push_back(
        TaggedArguments(syntax, schema, tool.strict, budget).write(*object, signature));
  return format::either(choices);
}

}  // namespace

CallGrammar::CallGrammar(const CallSyntax& syntax, std::span<const Tool> tools, bool parallel)
    : syntax_(&syntax), parallel_(parallel && !syntax.is_bare) {
  constexpr size_t kMaxNameBytes = 128;
  SchemaBudget budget;
  for (const Tool& tool : tools) {
    if (tool.name.empty() || tool.name.size() > kMaxNameBytes ||
        !std::ranges::all_of(tool.name, is_name_character)) {
      bad_input("a tool is named '{:.40}'; a name has up to {} letters, digits and any of _-.:/",
                printable(tool.name), kMaxNameBytes);
    }
    if (signatures_.contains(tool.name)) bad_input("two tools are named {}", tool.name);
    try {
      arguments_.emplace_back(tool.name,
                              arguments_of(tool, syntax, signatures_[tool.name], budget));
    } catch (const Error& error) {
      if (tool.strict || budget.is_spent())
        fail(error.code(), "the tool {}: {}", tool.name, error.what());
      // An agent cannot mend a sloppy schema of somebody else's, so that tool takes any object.
      signatures_[tool.name].clear();
      arguments_.emplace_back(
          tool.name, arguments_of({.parameters = "{}"}, syntax, signatures_[tool.name], budget));
    }
  }
}

Format CallGrammar::call_as(FunctionRef<Format(const std::string&, const Format&)> write) const {
  std::vector<Format> choices;
  choices.reserve(arguments_.size());
  for (const auto& [name, arguments] : arguments_) choices.push_back(write(name, arguments));
  return format::either(choices);
}

Format CallGrammar::calls(size_t skipped) const {
  const std::string_view head = syntax_->before_arguments();
  const std::string lead(head.substr(0, head.find('$')));
  const Format call = call_as([&](const std::string& name, const Format& arguments) {
    return format::sequence({fill_in(head.substr(lead.size()), name), arguments,
                             fill_in(syntax_->after_arguments(), name)});
  });
  std::vector<Format> parts = {format::literal((std::string(syntax_->open) + lead).substr(skipped)),
                               call};
  if (parallel_)
    parts.push_back(format::repeated(
        format::sequence({format::literal(std::string(syntax_->separator) + lead), call})));
  parts.insert(parts.end(), {format::literal(syntax_->close), format::little_space()});
  return format::sequence(parts);
}

}  // namespace hearth
