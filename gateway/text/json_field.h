#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "common/base/function_ref.h"

namespace hearth {

// A place in a JSON file, which may hold nothing. Asking for another type than it holds is bad
// input that names the file and the place. Immutable and thread-safe; it keeps the parsed file
// alive.
class JsonField {
 public:
  static JsonField parse(std::string_view text, const std::filesystem::path& path);
  static JsonField read(const std::filesystem::path& path);
  static JsonField read_if_present(const std::filesystem::path& path);

  bool present() const;  // Neither missing nor null.
  bool is_text() const;
  bool is_list() const;
  bool is_object() const;

  // Every member of an absent field is absent.
  JsonField operator[](std::string_view key) const;
  JsonField item(size_t index) const;
  size_t size() const;  // Of a list or an object; 0 if absent.

  const std::string& text() const;
  int64_t integer() const;
  bool flag_or(bool fallback) const;
  bool is_zero_or_empty() const;

  // An absent field has no items and no members.
  void for_each_item(FunctionRef<void(const JsonField&)> visit) const;
  void for_each_member(FunctionRef<void(const std::string&, const JsonField&)> visit) const;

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
