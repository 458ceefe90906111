#include "gateway/chat/grammar/schema.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "common/base/size_text.h"
#include "gateway/chat/grammar/schema_merge.h"
#include "gateway/chat/grammar/schema_pattern.h"
#include "gateway/chat/jinja/budget.h"

namespace hearth {
namespace {

constexpr std::string_view kDefinitions = "#/$defs/";
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The keywords that suggest each type, for a schema that names none.
constexpr auto kTypeKeywords = std::to_array<std::pair<const char*, const char*>>({
    {"object", "properties"},
    {"object", "required"},
    {"object", "additionalProperties"},
    {"object", "patternProperties"},
    {"object", "propertyNames"},
    {"object", "unevaluatedProperties"},
    {"object", "minProperties"},
    {"object", "maxProperties"},
    {"array", "items"},
    {"array", "prefixItems"},
    {"array", "unevaluatedItems"},
    {"array", "minItems"},
    {"array", "maxItems"},
    {"array", "uniqueItems"},
    {"string", "pattern"},
    {"string", "format"},
    {"string", "minLength"},
    {"string", "maxLength"},
    {"number", "minimum"},
    {"number", "maximum"},
    {"number", "exclusiveMinimum"},
    {"number", "exclusiveMaximum"},
    {"number", "multipleOf"},
});

double number_or(const OrderedJson& schema, const char* keyword, double fallback) {
  return schema.contains(keyword) ? schema[keyword].get<double>() : fallback;
}

// Copies the counts `min<what>` and `max<what>`.
void copy_counts(const OrderedJson& from, const std::string& what, OrderedJson& to) {
  constexpr double kLargest = 1e9;
  const std::string min = "min" + what, max = "max" + what;
  const double least = number_or(from, min.c_str(), 0),
               most = number_or(from, max.c_str(), kInfinity);
  if (least > std::min(most, kLargest)) throw Unsatisfiable(min);
  if (least > 0) to[min] = static_cast<int64_t>(least);
  if (most <= kLargest) to[max] = static_cast<int64_t>(most);
}

class SchemaWriter {
 public:
  SchemaWriter(const OrderedJson& root, SchemaRules rules, SchemaBudget& budget)
      : merger_(root, rules.strict, budget), rules_(rules), budget_(budget) {}

  // What has a reference gets a definition, so that recursion ends.
  OrderedJson write(const OrderedJson& schema) {
    constexpr size_t kMaxDepth = 200;
    const jinja::Descent descent(depth_, kMaxDepth);
    if (!schema.is_object() || !(schema.contains("$ref") || schema.contains("allOf")))
      return write_flat(merger_.flatten(schema));
    const OrderedJson flat = merger_.flatten(schema);
    const auto [entry, is_new] = names_.try_emplace(flat.dump(), fmt::format("d{}", count_));
    const std::string name = entry->second;
    if (is_new) {
      ++count_;
      try {
        OrderedJson definition = write_flat(flat);
        definitions_[name] = std::move(definition);
      } catch (const Unsatisfiable&) {
        names_.erase(entry);
        throw;
      }
    }
    return {{"$ref", std::string(kDefinitions) + name}};
  }

  const std::map<std::string, OrderedJson>& definitions() const { return definitions_; }

 private:
  OrderedJson write_flat(const OrderedJson& schema) {
    for (const char* keyword : {"not", "if", "contains", "dependentRequired", "dependentSchemas",
                                "dependencies", "$dynamicRef", "$recursiveRef"}) {
      if (schema.contains(keyword)) merger_.cannot_enforce(keyword);
    }
    for (const char* keyword : {"oneOf", "anyOf"}) {
      if (schema.contains(keyword)) return write_choice(schema, keyword);
    }
    if (schema.contains("enum")) return write_enum(schema);
    if (schema.contains("type"))
      return write_any_of(schema["type"], "type", [&](const OrderedJson& type) {
        return write_type(schema, type.get<std::string>());
      });
    for (const auto& [type, keyword] : kTypeKeywords) {
      if (schema.contains(keyword)) return write_type(schema, type);
    }
    return OrderedJson::object();
  }

  // Leaves out the alternatives that nothing fits.
  static OrderedJson write_any_of(const OrderedJson& list, const char* keyword,
                                  FunctionRef<OrderedJson(const OrderedJson&)> write_one) {
    OrderedJson written = OrderedJson::array();
    for (const OrderedJson& item : list) {
      try {
        written.push_back(write_one(item));
      } catch (const Unsatisfiable&) {
        if (list.size() == 1) throw;
      }
    }
    if (written.empty()) throw Unsatisfiable(keyword);
    return written.size() == 1 ? written[0] : OrderedJson{{"anyOf", written}};
  }

  OrderedJson write_choice(const OrderedJson& schema, const char* keyword) {
    OrderedJson rest = schema;
    rest.erase(keyword);
    std::vector<OrderedJson> alternatives;
    OrderedJson written = write_any_of(schema[keyword], keyword, [&](const OrderedJson& branch) {
      const OrderedJson whole = rest.empty() ? branch : all_of(rest, branch);
      if (keyword == std::string_view("oneOf")) alternatives.push_back(merger_.flatten(whole));
      return write(whole);
    });
    for (const OrderedJson& first : alternatives) {
      for (const OrderedJson& second : alternatives) {
        if (rules_.strict && &first != &second && !merger_.excludes(first, second))
          merger_.cannot_enforce(keyword, "where a value may fit two of its schemas; use anyOf");
      }
    }
    return written;
  }

  bool matches(const std::string& pattern, const std::string& text) const {
    budget_.spend(2048 + 64 * pattern.size());
    const std::optional<bool> found = is_found_in(pattern, text);
    if (!found) merger_.cannot_enforce("pattern", "on a value or a key that the schema names");
    return found.value_or(true);
  }

  bool fits(const OrderedJson& value, const OrderedJson& schema) const {
    const std::string type = json_type_of(value);
    const OrderedJson types = schema.value("type", OrderedJson::array({type}));
    if (std::none_of(types.begin(), types.end(), [&](const OrderedJson& name) {
          return name == type || name == value.type_name();
        }))
      return false;
    if (value.is_number()) {
      const auto number = value.get<double>();
      return number >= number_or(schema, "minimum", number) &&
             number <= number_or(schema, "maximum", number) &&
             number > number_or(schema, "exclusiveMinimum", -kInfinity) &&
             number < number_or(schema, "exclusiveMaximum", kInfinity) &&
             (!schema.contains("multipleOf") ||
              std::fmod(number, schema["multipleOf"].get<double>()) == 0);
    }
    if (value.is_string()) {
      const auto& text = value.get_ref<const std::string&>();
      const auto length = static_cast<double>(
          std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0) != 0x80; }));
      return length >= number_or(schema, "minLength", 0) &&
             length <= number_or(schema, "maxLength", length) &&
             (!schema.contains("pattern") || matches(schema["pattern"], text));
    }
    for (const auto& [kind, keyword] : kTypeKeywords) {
      if (kind == type && schema.contains(keyword))
        merger_.cannot_enforce(keyword, "beside 'enum' or 'const'");
    }
    return true;
  }

  OrderedJson write_enum(const OrderedJson& schema) const {
    OrderedJson values = OrderedJson::array();
    std::copy_if(schema["enum"].begin(), schema["enum"].end(), std::back_inserter(values),
                 [&](const OrderedJson& value) { return fits(value, schema); });
    if (values.empty()) throw Unsatisfiable("enum");
    return {{"enum", values}};
  }

  OrderedJson write_type(const OrderedJson& schema, const std::string& type) {
    if (type == "object") return write_object(schema);
    if (type == "array") return write_array(schema);
    if (type == "string") return write_string(schema);
    if (type == "integer" || (type == "number" && schema.contains("multipleOf") &&
                              json_type_of(schema["multipleOf"]) == "integer"))
      return write_integer(schema);
    if (type == "number") return write_number(schema);
    if (type != "boolean" && type != "null")
      bad_input("the schema's 'type' {:.40} is not one of JSON's", printable(type));
    return {{"type", type}};
  }

  OrderedJson write_number(const OrderedJson& schema) const {
    constexpr double kLargest = 1e15;  // xgrammar spells out each digit of a bound.
    if (schema.contains("multipleOf"))
      merger_.cannot_enforce("multipleOf", "unless it is a whole number");
    OrderedJson written = {{"type", "number"}};
    for (const std::string keyword :
         {"minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"}) {
      if (!schema.contains(keyword)) continue;
      const auto bound = schema[keyword].get<double>();
      written[keyword] =
          keyword.ends_with("inimum") ? std::max(bound, -kLargest) : std::min(bound, kLargest);
    }
    const double above = number_or(schema, "exclusiveMinimum", -kInfinity),
                 below = number_or(schema, "exclusiveMaximum", kInfinity);
    const double least = number_or(schema, "minimum", above),
                 most = number_or(schema, "maximum", below);
    if (least > most || least >= below || most <= above) throw Unsatisfiable("minimum");
    // xgrammar writes six decimals.
    const double first = std::max(std::ceil(least * 1e6), std::floor(above * 1e6) + 1);
    if (first <= std::min(std::floor(most * 1e6), std::ceil(below * 1e6) - 1)) return written;
    merger_.cannot_enforce("minimum", "where no number with six decimals is within the bounds");
    return {{"type", "number"}};
  }

  OrderedJson write_integer(const OrderedJson& schema) const {
    // Up to the first, a double is exact. The others are xgrammar's limits.
    constexpr double kLargest = 9007199254740991, kMaxStep = 1024, kMaxStepRange = 9999;
    const double least =
        std::max(std::ceil(number_or(schema, "minimum", -kInfinity)),
                 std::floor(number_or(schema, "exclusiveMinimum", -kInfinity)) + 1);
    const double most = std::min(std::floor(number_or(schema, "maximum", kInfinity)),
                                 std::ceil(number_or(schema, "exclusiveMaximum", kInfinity)) - 1);
    if (least > std::min(most, kLargest) || most < -kLargest) throw Unsatisfiable("minimum");
    OrderedJson written = {{"type", "integer"}};
    if (std::isfinite(least)) written["minimum"] = static_cast<int64_t>(std::max(least, -kLargest));
    if (std::isfinite(most)) written["maximum"] = static_cast<int64_t>(std::min(most, kLargest));
    const double step = number_or(schema, "multipleOf", 1);
    if (step <= 0) bad_input("the schema's keyword 'multipleOf' must be above 0");
    if (step == 1) return written;
    if (step != std::trunc(step) || step > kMaxStep ||
        (written.size() > 1 && most - least > kMaxStepRange)) {
      merger_.cannot_enforce("multipleOf",
                             "unless it is a whole number up to 1024, with no bound or with two "
                             "that are under 10000 apart");
      return written;
    }
    if (written.size() > 1 && std::ceil(least / step) * step > most)
      throw Unsatisfiable("multipleOf");
    written["multipleOf"] = static_cast<int64_t>(step);
    return written;
  }

  // `format` only annotates, so it gives way to the others.
  OrderedJson write_string(const OrderedJson& schema) const {
    OrderedJson written = {{"type", "string"}};
    OrderedJson lengths = OrderedJson::object();
    copy_counts(schema, "Length", lengths);
    // A length bans line breaks and quotes, which would spoil a tool's long text.
    constexpr int kShortText = 256;
    if (!rules_.strict && lengths.value("maxLength", kShortText + 1) > kShortText) lengths.clear();
    // zod's pattern for those looks ahead, and takes all that ours gives.
    const bool is_zod_email = schema.value("format", "") == "email" &&
                              schema.value("pattern", "").starts_with(R"(^(?!\.)(?!.*\.\.))") &&
                              lengths.empty();
    if (schema.contains("pattern") && !is_zod_email) {
      const auto& pattern = schema["pattern"].get_ref<const std::string&>();
      std::optional<std::string> whole;
      if (!lengths.empty()) {
        whole = pattern_with_length(pattern, lengths.value("minLength", size_t{0}),
                                    lengths.contains("maxLength")
                                        ? std::optional(lengths["maxLength"].get<size_t>())
                                        : std::nullopt);
        if (!whole)
          merger_.cannot_enforce(lengths.begin().key(),
                                 "beside this 'pattern'; put the length into the pattern");
      }
      if (!whole) whole = whole_string_pattern(pattern);
      if (!whole)
        merger_.cannot_enforce(
            "pattern",
            "with a lookaround, a flag, a back-reference, \\b, \\p, a quote or a backslash");
      if (whole) written["pattern"] = *whole;
    } else if (schema.contains("format") &&
               (lengths.empty() ||
                (lengths == OrderedJson{{"minLength", 1}} && schema["format"] == "uri"))) {
      const std::optional<std::string> pattern =
          pattern_of_format(schema["format"].get<std::string>());
      written[pattern ? "pattern" : "format"] = pattern ? OrderedJson(*pattern) : schema["format"];
    } else if (!lengths.empty() && rules_.for_gemma) {
      merger_.cannot_enforce(lengths.begin().key(), "in this model's calls");
    } else {
      written.update(lengths);
    }
    return written;
  }

  // For a value that may be left out.
  OrderedJson write_or_false(const OrderedJson& schema) {
    try {
      return write(schema);
    } catch (const Unsatisfiable&) {
      return false;
    }
  }

  OrderedJson write_array(OrderedJson schema) {
    const OrderedJson prefix = schema.value("prefixItems", OrderedJson::array());
    const OrderedJson items =
        schema.value("items", schema.value("unevaluatedItems", OrderedJson(true)));
    const auto prefix_size = static_cast<double>(prefix.size());
    if (items == false)
      schema["maxItems"] = std::min(number_or(schema, "maxItems", kInfinity), prefix_size);
    const double most = number_or(schema, "maxItems", kInfinity);
    if (schema.value("uniqueItems", false) && most > 1) merger_.cannot_enforce("uniqueItems");
    OrderedJson written = {{"type", "array"}};
    copy_counts(schema, "Items", written);
    for (size_t i = 0; static_cast<double>(i) < std::min(prefix_size, most); ++i)
      written["prefixItems"].push_back(write(prefix[i]));
    written["items"] = most > prefix_size ? write_or_false(items) : OrderedJson(false);
    if (written["items"] == false && number_or(schema, "minItems", 0) > prefix_size)
      throw Unsatisfiable("items");
    return written;
  }

  // Where it declares properties, it has no others unless the schema speaks of them.
  OrderedJson write_object(const OrderedJson& schema) {
    OrderedJson properties = schema.value("properties", OrderedJson::object());
    const OrderedJson patterns = schema.value("patternProperties", OrderedJson::object());
    const OrderedJson required = schema.value("required", OrderedJson::array());
    OrderedJson others =
        schema.value("additionalProperties", schema.value("unevaluatedProperties", OrderedJson()));
    for (const OrderedJson& key : required)
      properties.emplace(key.get<std::string>(), others.is_null() ? OrderedJson(true) : others);
    if (others.is_null()) others = !schema.contains("properties") || schema["properties"].empty();

    OrderedJson written = {{"type", "object"},
                           {"properties", write_properties(properties, patterns, required)},
                           {"required", required}};
    copy_counts(schema, "Properties", written);
    const OrderedJson names = schema.contains("propertyNames")
                                  ? write(all_of(schema["propertyNames"], {{"type", "string"}}))
                                  : OrderedJson();
    const OrderedJson& plain_names =
        names.contains("$ref")
            ? definitions_[names["$ref"].get<std::string>().substr(kDefinitions.size())]
            : names;
    if (!names.is_null() && plain_names != OrderedJson{{"type", "string"}}) {
      const bool is_simple = plain_names.contains("enum") || plain_names.contains("pattern");
      const auto is_allowed = [&](const auto& item) {
        return plain_names.contains("enum")
                   ? std::count(plain_names["enum"].begin(), plain_names["enum"].end(),
                                item.key()) > 0
                   : matches("^(" + plain_names["pattern"].get<std::string>() + ")$", item.key());
      };
      const auto declared = properties.items();
      if (!is_simple || !patterns.empty() ||
          !std::all_of(declared.begin(), declared.end(), is_allowed))
        merger_.cannot_enforce("propertyNames",
                               "but as a 'pattern' or an 'enum' that the declared keys fit");
      if (!properties.empty()) others = false;
      if (is_simple && properties.empty() && others != false)
        written["propertyNames"] = plain_names;
    }
    if (!patterns.empty()) {
      others = false;
      const std::optional<std::string> whole = whole_string_pattern(patterns.begin().key());
      if (properties.empty() && (patterns.size() > 1 || !whole))
        merger_.cannot_enforce("patternProperties", "but with one simple pattern");
      if (properties.empty() && whole)
        written["patternProperties"][*whole] = write(patterns.front());
    }
    // A key that the model makes up may repeat, and then counts once.
    const size_t least = written.value("minProperties", size_t{0});
    const bool has_free_keys = others != false || written.contains("patternProperties");
    if (least > written["properties"].size() && !has_free_keys)
      throw Unsatisfiable("minProperties");
    if (least > std::max<size_t>(1, required.size()) && has_free_keys)
      merger_.cannot_enforce("minProperties", "above 1 with keys that are not declared");
    if (required.size() > written.value("maxProperties", SIZE_MAX))
      throw Unsatisfiable("maxProperties");
    // xgrammar would let such a key take the place of a declared one that is left out, or is not
    // ASCII.
    std::string keys;
    for (const auto& item : properties.items()) keys += item.key();
    const bool is_ascii = std::ranges::none_of(keys, [](unsigned char byte) { return byte > 127; });
    const bool is_open =
        others != false && is_ascii && written["properties"].size() == properties.size();
    written["additionalProperties"] = is_open ? write_or_false(others) : OrderedJson(false);
    return written;
  }

  OrderedJson write_properties(const OrderedJson& properties, const OrderedJson& patterns,
                               const OrderedJson& required) {
    std::vector<std::string> keys;
    for (const auto& item : properties.items()) keys.push_back(item.key());
    if (rules_.for_gemma) std::ranges::sort(keys);
    OrderedJson written = OrderedJson::object();
    for (const std::string& key : keys) {
      OrderedJson schema = properties[key];
      for (const auto& item : patterns.items()) {
        if (matches(item.key(), key)) schema = all_of(schema, item.value());
      }
      if (rules_.for_gemma && key.find_first_of(":,{}[]<\"'") != std::string::npos)
        bad_input("this model's calls cannot have the key '{:.40}'", printable(key));
      const bool is_required = std::count(required.begin(), required.end(), key) > 0;
      if (schema == false && is_required) throw Unsatisfiable("required");
      if (OrderedJson value = is_required ? write(schema) : write_or_false(schema); value != false)
        written[key] = std::move(value);
    }
    return written;
  }

  SchemaMerger merger_;
  SchemaRules rules_;
  SchemaBudget& budget_;
  std::map<std::string, std::string> names_;  // By the text of a flat schema.
  std::map<std::string, OrderedJson> definitions_;
  size_t count_ = 0, depth_ = 0;
};

// Whether it has a value that ends, given the definitions that are known to.
bool can_end(const OrderedJson& part, const std::set<std::string>& ending) {
  const auto ends = [&](const OrderedJson& inner) { return can_end(inner, ending); };
  if (part.contains("$ref")) return ending.contains(part["$ref"]);
  if (part.contains("anyOf")) return std::any_of(part["anyOf"].begin(), part["anyOf"].end(), ends);
  if (part.contains("required")) {
    return std::all_of(
        part["required"].begin(), part["required"].end(),
        [&](const OrderedJson& key) { return ends(part["properties"][key.get<std::string>()]); });
  }
  const OrderedJson prefix = part.value("prefixItems", OrderedJson::array());
  return std::all_of(prefix.begin(), prefix.end(), ends) &&
         (part.value("minItems", size_t{0}) <= prefix.size() || ends(part["items"]));
}

void check_ending(const std::map<std::string, OrderedJson>& definitions) {
  std::set<std::string> ending;
  for (size_t known = SIZE_MAX; known != ending.size();) {
    known = ending.size();
    for (const auto& [name, definition] : definitions) {
      const std::string reference = std::string(kDefinitions) + name;
      if (!ending.contains(reference) && can_end(definition, ending)) ending.insert(reference);
    }
  }
  if (ending.size() < definitions.size()) throw Unsatisfiable("$ref");
}

}  // namespace

OrderedJson enforceable_schema(std::string_view text) {
  SchemaBudget budget;
  return enforceable_schema(text, {}, budget);
}

OrderedJson enforceable_schema(std::string_view text, SchemaRules rules, SchemaBudget& budget) {
  constexpr size_t kMaxBytes = size_t{1} << 20;
  constexpr size_t kMaxDefinitions = 1024;
  if (text.size() > kMaxBytes)
    bad_input("the schema is larger than the limit of {}", size_text(kMaxBytes));
  const OrderedJson root = parse_ordered_object(text, "the schema");
  SchemaWriter writer(root, rules, budget);
  OrderedJson written = writer.write(root);
  if (writer.definitions().size() > kMaxDefinitions)
    bad_input("the schema refers to over {} others", kMaxDefinitions);
  check_ending(writer.definitions());
  for (const auto& [name, definition] : writer.definitions()) written["$defs"][name] = definition;
  return written;
}

const OrderedJson& follow_references(const OrderedJson& part, const OrderedJson& root) {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): a part lives in its root.
  if (!part.contains("$ref")) return part;
  const OrderedJson& definitions = root.at("$defs");
  const auto found = definitions.find(part["$ref"].get<std::string>().substr(kDefinitions.size()));
  if (found == definitions.end()) throw Unsatisfiable("$ref");
  return follow_references(*found, root);
}

}  // namespace hearth
