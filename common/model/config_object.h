#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/model/architecture.h"

namespace hearth {

// Typed access to an object in config.json, where null means the same as absent. A key of another
// type is bad input, though 30.0 is a count and 0 and 1 are flags, as they are in Python.
class ConfigObject {
 public:
  ConfigObject(Json json, std::string origin) : origin_(std::move(origin)) { json_.swap(json); }

  const std::string& origin() const { return origin_; }
  bool is_null(const char* key) const { return json_.contains(key) && json_[key].is_null(); }

  template <typename T>
  std::optional<T> find(const char* key) const {
    const auto found = json_.find(key);
    if (found == json_.end() || found->is_null()) return std::nullopt;
    if (!holds<T>(*found)) bad_input("{}: key {} has the wrong type", origin_, key);
    if constexpr (std::is_same_v<T, bool>) return *found == true || *found == 1;
    return found->get<T>();
  }

  template <typename T>
  T get(const char* key, std::optional<T> fallback = std::nullopt) const {
    if (std::optional<T> value = find<T>(key)) return *std::move(value);
    if (!fallback) bad_input("{} lacks the key {}", origin_, key);
    return *fallback;
  }

  ConfigObject child(const char* key) const {
    return {Json(get<Json::object_t>(key, Json::object_t())), origin_};
  }

  bool empty() const { return json_.empty(); }

  ConfigObject only(std::initializer_list<const char*> keys) const {
    Json some = Json::object();
    for (const char* key : keys) {
      if (json_.contains(key)) some[key] = json_[key];
    }
    return {std::move(some), origin_};
  }

  // Takes from `defaults` the keys that it does not name at all.
  ConfigObject with_defaults(Json defaults) const {
    defaults.update(json_);
    return {std::move(defaults), origin_};
  }

  // Takes from `defaults` the keys that it lacks or sets to null.
  ConfigObject over(const ConfigObject& defaults) const {
    Json merged = defaults.json_;
    for (const auto& item : json_.items()) {
      if (!item.value().is_null() || !merged.contains(item.key()))
        merged[item.key()] = item.value();
    }
    return {std::move(merged), origin_};
  }

  template <typename T>
  void require(const char* key, const T& expected) const {
    const T value = get<T>(key, expected);
    if (value != expected) bad_input("{}: {} = {} is not supported", origin_, key, value);
  }

 private:
  template <typename T>
  static bool holds(const Json& value) {
    if constexpr (std::is_same_v<T, bool>) {
      return value.is_boolean() || value == 0 || value == 1;
    } else if constexpr (std::is_integral_v<T>) {
      if (value.is_number_float()) return whole_number(value.get<double>()).has_value();
      return value.is_number_unsigned() ? std::in_range<T>(exact_size(value))
                                        : value.is_number_integer();
    } else if constexpr (std::is_floating_point_v<T>) {
      return value.is_number();
    } else if constexpr (std::is_same_v<T, std::string>) {
      return value.is_string();
    } else if constexpr (std::is_same_v<T, Json::object_t>) {
      return value.is_object();
    } else {
      return value.is_array() &&
             std::all_of(value.begin(), value.end(), holds<typename T::value_type>);
    }
  }

  Json json_;
  std::string origin_;
};

}  // namespace hearth
