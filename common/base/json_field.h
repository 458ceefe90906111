#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "common/base/function_ref.h"

namespace hearth {

// A place in a JSON file or request, which may hold nothing. Null is the same as absent. Asking for
// another type than it holds throws a BadField that names the place. It keeps the parsed text
// alive. Those of a file are thread-safe, and those of a request are not.
class JsonField {
 public:
  static JsonField parse(std::string_view text, const std::filesystem::path& path);
  static JsonField read(const std::filesystem::path& path);
  static JsonField read_if_present(const std::filesystem::path& path);

  // In a file, 30.0 is a count and 0 and 1 are flags, since Python takes them so.
  static JsonField of_file(nlohmann::json root, std::string name);
  // A request notes which members were asked for, so that none is overlooked. It borrows `text`,
  // which must hold an object.
  static JsonField of_request(std::string_view text);

  const std::string& file_name() const;
  const std::string& place() const { return place_; }  // Such as "messages[0].role".
  const nlohmann::json& json() const;                  // Null if it is absent.

  // Of an object in a request: as it was written, and so with its keys in their order.
  std::string_view source() const;

  bool is_null() const;  // Null, and not just missing.
  bool present() const;  // Neither missing nor null.
  bool is_text() const;
  bool is_list() const;
  bool is_object() const;

  // Every member of an absent field is absent.
  JsonField operator[](std::string_view key) const;
  JsonField item(size_t index) const;
  size_t size() const;  // Of a list or an object; 0 if absent.

  // T is bool, int64_t, float, double, std::string, or a vector of floats or of strings.
  template <typename T>
  T as() const;

  template <typename T>
  std::optional<T> find(std::string_view key) const {
    const JsonField field = (*this)[key];
    return field.present() ? std::optional(field.as<T>()) : std::nullopt;
  }

  template <typename T>
  T get(std::string_view key, std::optional<T> fallback = std::nullopt) const {
    const JsonField field = (*this)[key];
    return field.present() || !fallback ? field.as<T>() : *std::move(fallback);
  }

  // The member must be absent or have this value.
  template <typename T>
  void require(std::string_view key, const T& expected) const {
    if (get<T>(key, expected) != expected) (*this)[key].unsupported();
  }

  const std::string& text() const;
  int64_t integer() const;
  bool flag_or(bool fallback) const;
  bool is_zero_or_empty() const;

  // An absent field has no items and no members.
  void for_each_item(FunctionRef<void(const JsonField&)> visit) const;
  void for_each_member(FunctionRef<void(const std::string&, const JsonField&)> visit) const;

  // For a request: the places of the members that nobody has asked for, of those objects that have
  // been asked for any. Places in lists have no index.
  std::set<std::string> unread() const;

  // These throw "FILE: PLACE `complaint`" and "FILE: PLACE = VALUE is not supported".
  [[noreturn]] void reject(std::string_view complaint) const;
  [[noreturn]] void unsupported() const;

 private:
  struct Document;

  JsonField(std::shared_ptr<const Document> document, const nlohmann::json* value,
            std::string place);
  JsonField member(std::string_view key, const nlohmann::json* value) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  std::string place_;
};

}  // namespace hearth
