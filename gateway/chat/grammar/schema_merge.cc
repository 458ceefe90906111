#include "gateway/chat/grammar/schema_merge.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "common/base/ascii.h"

namespace hearth {
namespace {

enum class Holds { kAnything, kNumber, kCount, kText, kList, kTextList, kObject, kSchema, kFlag };

struct Keyword {
  std::string_view name;
  Holds holds;
};

// Any other key is an annotation, which validators ignore too.
constexpr auto kKeywords = std::to_array<Keyword>({
    {"type", Holds::kTextList},
    {"enum", Holds::kList},
    {"anyOf", Holds::kList},
    {"oneOf", Holds::kList},
    {"minimum", Holds::kNumber},
    {"maximum", Holds::kNumber},
    {"exclusiveMinimum", Holds::kNumber},
    {"exclusiveMaximum", Holds::kNumber},
    {"multipleOf", Holds::kNumber},
    {"minLength", Holds::kCount},
    {"maxLength", Holds::kCount},
    {"pattern", Holds::kText},
    {"format", Holds::kText},
    {"items", Holds::kSchema},
    {"prefixItems", Holds::kList},
    {"unevaluatedItems", Holds::kSchema},
    {"minItems", Holds::kCount},
    {"maxItems", Holds::kCount},
    {"uniqueItems", Holds::kFlag},
    {"contains", Holds::kSchema},
    {"properties", Holds::kObject},
    {"required", Holds::kTextList},
    {"additionalProperties", Holds::kSchema},
    {"unevaluatedProperties", Holds::kSchema},
    {"patternProperties", Holds::kObject},
    {"propertyNames", Holds::kSchema},
    {"minProperties", Holds::kCount},
    {"maxProperties", Holds::kCount},
    {"dependentRequired", Holds::kObject},
    {"dependentSchemas", Holds::kObject},
    {"dependencies", Holds::kObject},
    {"not", Holds::kSchema},
    {"if", Holds::kSchema},
    {"$dynamicRef", Holds::kAnything},
    {"$recursiveRef", Holds::kAnything},
});

bool holds(Holds kind, const OrderedJson& value) {
  switch (kind) {
    case Holds::kNumber: return value.is_number();
    case Holds::kCount: return value.is_number() && value >= 0 && json_type_of(value) == "integer";
    case Holds::kText: return value.is_string();
    case Holds::kList: return value.is_array();
    case Holds::kTextList:
      return value.is_array() &&
             std::all_of(value.begin(), value.end(),
                         [](const OrderedJson& item) { return item.is_string(); });
    case Holds::kObject: return value.is_object();
    case Holds::kSchema: return value.is_object() || value.is_boolean();
    case Holds::kFlag: return value.is_boolean();
    case Holds::kAnything: break;
  }
  return true;
}

bool has(const OrderedJson& list, const OrderedJson& item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

OrderedJson list_of(const OrderedJson& item) {
  OrderedJson list = OrderedJson::array();
  list.push_back(item);
  return list;
}

// Its keywords, with those of older drafts in today's form.
OrderedJson own_keywords(const OrderedJson& schema) {
  OrderedJson own = OrderedJson::object();
  for (const Keyword& keyword : kKeywords) {
    const auto found = schema.find(std::string(keyword.name));
    if (found != schema.end() && !found->is_null()) own[found.key()] = *found;
  }
  if (own.contains("type") && own["type"].is_string()) own["type"] = list_of(own["type"]);
  if (own.contains("items") && own["items"].is_array()) {
    const OrderedJson items = own["items"];
    own["prefixItems"] = items;
    own.erase("items");
    if (schema.contains("additionalItems")) own["items"] = schema["additionalItems"];
  }
  for (const auto& [flag, bound] :
       {std::pair{"exclusiveMinimum", "minimum"}, {"exclusiveMaximum", "maximum"}}) {
    if (!own.contains(flag) || !own[flag].is_boolean()) continue;
    const bool excludes = own[flag] == true && own.contains(bound);
    own.erase(flag);
    if (excludes) own[flag] = schema[bound];
  }
  for (const Keyword& keyword : kKeywords) {
    const std::string name(keyword.name);
    if (own.contains(name) && !holds(keyword.holds, own[name]))
      bad_input("the schema's keyword '{}' has a value of the wrong kind", name);
  }
  return own;
}

bool allows(const JsonTypes& types, const std::string& type) {
  return types.empty() || types.contains(type) || (type == "integer" && types.contains("number"));
}

// A property that only one side declares is an additional one to the other.
OrderedJson merged_properties(const OrderedJson& first, const OrderedJson& second) {
  const auto schema_of = [](const OrderedJson& side, const std::string& key) {
    const bool declares = side.contains("properties") && side["properties"].contains(key);
    return declares ? side["properties"][key]
                    : side.value("additionalProperties", OrderedJson(true));
  };
  OrderedJson properties = OrderedJson::object();
  for (const OrderedJson* side : {&first, &second}) {
    if (!side->contains("properties")) continue;
    for (const auto& item : side->at("properties").items())
      properties[item.key()] = all_of(schema_of(first, item.key()), schema_of(second, item.key()));
  }
  return properties;
}

}  // namespace

Unsatisfiable::Unsatisfiable(std::string_view keyword)
    : Error(ErrorCode::kBadInput,
            fmt::format("no value fits the schema, because of '{}'", keyword)) {}

std::string json_type_of(const OrderedJson& value) {
  const bool is_whole = value.is_number() && value.get<double>() == std::trunc(value.get<double>());
  return is_whole ? "integer" : value.type_name();
}

JsonTypes allowed_types(const OrderedJson& schema) {
  JsonTypes types;
  if (schema.contains("enum")) {
    for (const OrderedJson& value : schema["enum"]) types.insert(json_type_of(value));
  } else if (schema.contains("type")) {
    for (const OrderedJson& type : schema["type"]) types.insert(type.get<std::string>());
  }
  return types;
}

OrderedJson all_of(const OrderedJson& first, const OrderedJson& second) {
  if (first == true || second == false || first == second) return second;
  if (second == true || first == false) return first;
  return {{"allOf", OrderedJson::array({first, second})}};
}

void SchemaMerger::cannot_enforce(std::string_view keyword, std::string_view where) const {
  if (strict_)
    bad_input("the schema's keyword '{}' cannot be enforced{}{}", keyword, where.empty() ? "" : " ",
              where);
}

// Lists of values are compared item by item, so they count by their squares.
void SchemaMerger::spend(const OrderedJson& schema) {
  size_t bytes = 256 + schema.dump().size();
  for (const OrderedJson& value : schema) bytes += value.size() * value.size() / 16;
  budget_.spend(bytes);
}

const OrderedJson& SchemaMerger::resolve(const OrderedJson& reference) const {
  static const OrderedJson kAnything = true;
  if (!reference.is_string()) bad_input("the schema's keyword '$ref' must be a string");
  const auto& text = reference.get_ref<const std::string&>();
  if (text != "#" && !text.starts_with("#/")) {
    cannot_enforce("$ref", "unless it starts with #/");
    return kAnything;
  }
  try {
    return root_.at(OrderedJson::json_pointer(without_percent_escapes(text.substr(1))));
  } catch (const OrderedJson::exception&) {
    bad_input("the schema's '$ref' to {:.80} leads nowhere", printable(text));
  }
}

OrderedJson SchemaMerger::flatten(const OrderedJson& schema, size_t depth) {
  constexpr size_t kMaxDepth = 64;
  if (depth > kMaxDepth) bad_input("the schema's '$ref' leads back to itself");
  if (schema == false) throw Unsatisfiable("false");
  if (schema == true) return OrderedJson::object();
  if (!schema.is_object()) bad_input("a schema must be an object, true or false");
  spend(schema);
  OrderedJson flat = own_keywords(schema);
  if (flat.contains("not") && (flat["not"] == true || flat["not"] == OrderedJson::object()))
    throw Unsatisfiable("not");
  if (schema.contains("const")) merge_keyword(flat, "enum", list_of(schema["const"]));
  // pydantic leaves a union's tag optional if it has a default, and only the tag tells its schemas
  // apart.
  if (const auto tag = schema.find("discriminator");
      tag != schema.end() && flat.contains("oneOf") && tag->contains("propertyName") &&
      tag->at("propertyName").is_string())
    merge_keyword(flat, "required", list_of(tag->at("propertyName")));
  if (schema.contains("$ref")) flat = merge(flatten(resolve(schema["$ref"]), depth + 1), flat);
  if (!schema.contains("allOf")) return flat;
  if (!schema["allOf"].is_array()) bad_input("the schema's keyword 'allOf' must be a list");
  for (const OrderedJson& part : schema["allOf"])
    flat = merge(std::move(flat), flatten(part, depth + 1));
  return flat;
}

OrderedJson SchemaMerger::merge(OrderedJson first, const OrderedJson& second) {
  spend(first);
  spend(second);
  if (first.contains("properties") || second.contains("properties")) {
    OrderedJson properties = merged_properties(first, second);
    first["properties"] = std::move(properties);
  }
  if (first.contains("prefixItems") != second.contains("prefixItems") &&
      (first.contains("prefixItems") ? second : first).contains("items"))
    cannot_enforce("allOf", "where only one part has 'prefixItems'");
  for (const auto& item : second.items()) {
    if (item.key() != "properties") merge_keyword(first, item.key(), item.value());
  }
  return first;
}

void SchemaMerger::merge_keyword(OrderedJson& schema, const std::string& keyword,
                                 const OrderedJson& value) const {
  if (!schema.contains(keyword)) schema[keyword] = value;
  OrderedJson& own = schema[keyword];
  if (own == value) return;
  if (keyword == "type" || keyword == "enum") {
    OrderedJson common = OrderedJson::array();
    for (const OrderedJson& item : own) {
      const bool is_numeric = keyword == "type" && (item == "integer" || item == "number");
      if (has(value, item)) {
        common.push_back(item);
      } else if (is_numeric && (has(value, "integer") || has(value, "number"))) {
        common.push_back("integer");
      }
    }
    if (common.empty()) throw Unsatisfiable(keyword);
    own = std::move(common);
  } else if (keyword == "required") {
    std::copy_if(value.begin(), value.end(), std::back_inserter(own),
                 [&](const OrderedJson& key) { return !has(own, key); });
  } else if (keyword.starts_with("min") || keyword == "exclusiveMinimum") {
    own = std::max(own, value);
  } else if (keyword.starts_with("max") || keyword == "exclusiveMaximum") {
    own = std::min(own, value);
  } else if (keyword == "items" || keyword == "additionalProperties" ||
             keyword == "propertyNames") {
    own = all_of(own, value);
  } else {
    cannot_enforce(keyword, "twice on one value");
  }
}

bool SchemaMerger::excludes(const OrderedJson& first, const OrderedJson& second, size_t depth) {
  const JsonTypes own = allowed_types(first);
  const JsonTypes other = allowed_types(second);
  if (first.contains("enum") && second.contains("enum")) {
    return std::none_of(first["enum"].begin(), first["enum"].end(),
                        [&](const OrderedJson& value) { return has(second["enum"], value); });
  }
  const auto is_shared = [&](const std::string& type) {
    return allows(other, type) || (type == "number" && other.contains("integer"));
  };
  if (!own.empty() && std::ranges::none_of(own, is_shared)) return true;
  const bool is_object = own.empty() ? first.contains("properties") : own == JsonTypes{"object"};
  if (!is_object || depth > 2 || first.contains("enum") || first.contains("anyOf") ||
      first.contains("oneOf"))
    return false;

  const OrderedJson none = OrderedJson::object();
  const OrderedJson properties = first.value("properties", none);
  const OrderedJson required = first.value("required", OrderedJson::array());
  const bool is_closed =
      !properties.empty() && first.value("additionalProperties", OrderedJson(false)) == false;
  for (const OrderedJson& key : second.value("required", OrderedJson::array())) {
    if (is_closed && !has(required, key) && !properties.contains(key.get<std::string>()))
      return true;
  }
  const OrderedJson others = second.value("properties", none);
  return std::any_of(required.begin(), required.end(), [&](const OrderedJson& item) {
    const auto key = item.get<std::string>();
    return properties.contains(key) && others.contains(key) && others[key] != false &&
           excludes(flatten(properties[key]), flatten(others[key]), depth + 1);
  });
}

}  // namespace hearth
