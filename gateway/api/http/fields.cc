#include "gateway/api/http/fields.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "gateway/engine/bad_field.h"

namespace hearth::http {

Json parse_body(std::string_view body) {
  // Parsed, a number takes 16 bytes, and a string, a list or an object about a hundred.
  constexpr size_t kMaxItems = size_t{1} << 20;
  constexpr size_t kMaxAllocations = size_t{1} << 18;
  size_t items = 0;
  size_t allocations = 0;
  bool in_string = false;
  for (size_t i = 0; i < body.size(); ++i) {
    const char c = body[i];
    if (in_string) {
      if (c == '\\') ++i;
      in_string = c != '"';
    } else if (c == ',') {
      ++items;
    } else if (c == '"' || c == '[' || c == '{') {
      ++allocations;
      in_string = c == '"';
    }
  }
  if (items >= kMaxItems) bad_input("the request holds more than {} JSON values", kMaxItems);
  if (allocations > kMaxAllocations) {
    bad_input("the request holds more than {} strings, lists and objects", kMaxAllocations);
  }
  return parse_json_object(body, "the request");
}

Fields::Fields(const Json& object, std::string place) : object_(object), place_(std::move(place)) {
  if (!object.is_object()) bad_field(place_, "{} must be an object", place_);
}

const Json* Fields::take(std::string_view key) {
  const auto found = object_.find(std::string(key));
  if (found == object_.end() || found->is_null()) return nullptr;
  return taken_.insert(&*found).second ? &*found : nullptr;
}

bool Fields::flag(std::string_view key) {
  const Json* value = take(key);
  if (value == nullptr) return false;
  if (!value->is_boolean()) reject(key, "must be true or false");
  return value->get<bool>();
}

float Fields::number(std::string_view key, float fallback) {
  const Json* value = take(key);
  if (value == nullptr) return fallback;
  if (!value->is_number()) reject(key, "must be a number");
  if (std::abs(value->get<double>()) > std::numeric_limits<float>::max()) {
    reject(key, "is out of range");
  }
  return value->get<float>();
}

std::optional<int64_t> Fields::integer(std::string_view key, int64_t least, int64_t most) {
  const Json* value = take(key);
  if (value == nullptr) return std::nullopt;
  const bool fits = value->is_number_unsigned()
                        ? value->get<uint64_t>() <= static_cast<uint64_t>(most)
                        : value->is_number_integer();
  if (!fits || value->get<int64_t>() < least) {
    reject(key, fmt::format("must be an integer from {} to {}", least, most));
  }
  return value->get<int64_t>();
}

std::optional<std::string> Fields::text(std::string_view key) {
  const Json* value = take(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) reject(key, "must be a string");
  return value->get<std::string>();
}

std::string Fields::required_text(std::string_view key) {
  std::optional<std::string> value = text(key);
  if (!value) reject(key, "is missing");
  return std::move(*value);
}

void Fields::ignore(std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) take(key);
}

void Fields::allow(std::string_view key, std::initializer_list<Json> values) {
  const Json* value = take(key);
  if (value == nullptr || std::ranges::find(values, *value) != values.end()) return;
  reject(key, fmt::format("= {:.60} is not supported", value->dump(-1, ' ', true)));
}

void Fields::refuse_the_rest() const {
  for (const auto& [key, value] : object_.get_ref<const Json::object_t&>()) {
    if (!value.is_null() && !taken_.contains(&value)) reject(key, "is not supported");
  }
}

std::string Fields::name_of(std::string_view key) const {
  return fmt::format("{}{}{}", place_, place_.empty() ? "" : ".", key.substr(0, 80));
}

void Fields::reject(std::string_view key, std::string_view complaint) const {
  bad_field(name_of(key), "{} {}", name_of(key), complaint);
}

}  // namespace hearth::http
