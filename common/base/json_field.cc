#include "common/base/json_field.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <system_error>
#include <unordered_set>
#include <utility>
#include <vector>

#include "common/base/bad_field.h"
#include "common/base/json.h"

namespace hearth {

struct JsonField::Document {
  Document(std::string file_name, Json content, std::string_view source = {})
      : name(std::move(file_name)), root(std::move(content)), text(source) {}

  bool is_request() const { return name.empty(); }

  std::string name;
  Json root;
  // The rest is only of a request.
  std::string_view text;
  mutable std::unordered_set<const Json*> asked_for, asked_of;
  mutable JsonSources sources;
};

JsonField::JsonField(std::shared_ptr<const Document> document, const Json* value, std::string place)
    : document_(std::move(document)), value_(value), place_(std::move(place)) {}

JsonField JsonField::of_file(Json root, std::string name) {
  const auto document = std::make_shared<const Document>(std::move(name), std::move(root));
  return {document, &document->root, ""};
}

JsonField JsonField::of_request(std::string_view text) {
  // The parser would take it for the end.
  if (text.find('\0') != std::string_view::npos)
    bad_input("the request is not valid JSON: it holds a zero byte");
  const auto document =
      std::make_shared<const Document>("", parse_json_object(text, "the request"), text);
  return {document, &document->root, ""};
}

std::string_view JsonField::source() const {
  if (!is_object()) reject(present() ? "must be an object" : "is missing");
  if (document_->sources.empty())
    document_->sources = find_sources(document_->root, document_->text);
  return document_->sources.at(value_);
}

JsonField JsonField::parse(std::string_view text, const std::filesystem::path& path) {
  return of_file(parse_json_file(text, path.native()), path);
}

JsonField JsonField::read(const std::filesystem::path& path) {
  return of_file(read_json_object(path), path);
}

JsonField JsonField::read_if_present(const std::filesystem::path& path) {
  // A dangling link counts as present, so that a broken download is reported.
  std::error_code ignored;
  if (exists(symlink_status(path, ignored))) return read(path);
  return of_file(Json(), path);
}

const std::string& JsonField::file_name() const { return document_->name; }

const Json& JsonField::json() const {
  static const Json kNull;
  return value_ != nullptr ? *value_ : kNull;
}

bool JsonField::is_null() const { return value_ != nullptr && value_->is_null(); }
bool JsonField::present() const { return value_ != nullptr && !value_->is_null(); }
bool JsonField::is_text() const { return present() && value_->is_string(); }
bool JsonField::is_list() const { return present() && value_->is_array(); }
bool JsonField::is_object() const { return present() && value_->is_object(); }
size_t JsonField::size() const { return present() ? value_->size() : 0; }

JsonField JsonField::member(std::string_view key, const Json* value) const {
  if (document_->is_request()) {
    document_->asked_for.insert(value);
    document_->asked_of.insert(value_);
  }
  std::string place = place_;
  place.append(place.empty() ? "" : ".").append(key.substr(0, 80));
  return {document_, value, std::move(place)};
}

JsonField JsonField::operator[](std::string_view key) const {
  if (!present()) return member(key, nullptr);
  if (!value_->is_object()) reject("must be an object");
  const auto found = value_->find(std::string(key));
  return member(key, found == value_->end() ? nullptr : &*found);
}

JsonField JsonField::item(size_t index) const {
  if (!is_list()) reject("must be a list");
  return {document_, index < size() ? &(*value_)[index] : nullptr,
          fmt::format("{}[{}]", place_, index)};
}

const std::string& JsonField::text() const {
  if (!is_text()) reject("must be a string");
  return value_->get_ref<const std::string&>();
}

int64_t JsonField::integer() const {
  if (present() && value_->is_number_float() && !document_->is_request()) {
    const auto real = value_->get<double>();
    if (std::abs(real) < 0x1p63 && real == std::trunc(real)) {
      return static_cast<int64_t>(real);
    }
  }
  if (!present() || !value_->is_number_integer()) reject("must be an integer");
  if (!value_->is_number_unsigned()) return value_->get<int64_t>();
  return std::min<uint64_t>(value_->get<uint64_t>(), std::numeric_limits<int64_t>::max());
}

bool JsonField::flag_or(bool fallback) const {
  if (!present()) return fallback;
  if (!document_->is_request() && (*value_ == 0 || *value_ == 1)) return *value_ == 1;
  if (!value_->is_boolean()) reject("must be true or false");
  return value_->get<bool>();
}

template <typename T>
T JsonField::as() const {
  if (!present()) reject("is missing");
  if constexpr (std::is_same_v<T, bool>) {
    return flag_or(false);
  } else if constexpr (std::is_integral_v<T>) {
    if (value_->is_number_unsigned() && !std::in_range<T>(exact_size(*value_)))
      reject("is out of range");
    return integer();
  } else if constexpr (std::is_floating_point_v<T>) {
    if (!value_->is_number()) reject("must be a number");
    const auto real = value_->get<double>();
    if (std::isfinite(real) && std::abs(real) > std::numeric_limits<T>::max())
      reject("is out of range");
    return static_cast<T>(real);
  } else if constexpr (std::is_same_v<T, std::string>) {
    return text();
  } else {
    T items;
    for_each_item(
        [&](const JsonField& item) { items.push_back(item.as<typename T::value_type>()); });
    return items;
  }
}

template bool JsonField::as() const;
template int64_t JsonField::as() const;
template float JsonField::as() const;
template double JsonField::as() const;
template std::string JsonField::as() const;
template std::vector<float> JsonField::as() const;
template std::vector<std::string> JsonField::as() const;

bool JsonField::is_zero_or_empty() const {
  if (is_text()) return text().empty();
  return !present() || (value_->is_number() && value_->get<double>() == 0);
}

void JsonField::for_each_item(FunctionRef<void(const JsonField&)> visit) const {
  if (present() && !is_list()) reject("must be a list");
  for (size_t index = 0; index < size(); ++index) visit(item(index));
}

void JsonField::for_each_member(
    FunctionRef<void(const std::string&, const JsonField&)> visit) const {
  if (!present()) return;
  if (!value_->is_object()) reject("must be an object");
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    visit(key, member(key, &value));
  }
}

std::set<std::string> JsonField::unread() const {
  std::set<std::string> places;
  const auto visit = [&](const auto& self, const Json& value, const std::string& place) -> void {
    if (value.is_array()) {
      for (const Json& item : value) {
        if (item.is_object()) self(self, item, place + "[]");
      }
    }
    if (!value.is_object() || !document_->asked_of.contains(&value)) return;
    for (const auto& [key, inner] : value.get_ref<const Json::object_t&>()) {
      const std::string name = place + (place.empty() ? "" : ".") + key.substr(0, 80);
      if (document_->asked_for.contains(&inner)) {
        self(self, inner, name);
      } else if (!inner.is_null()) {
        places.insert(name);
      }
    }
  };
  visit(visit, json(), place_);
  return places;
}

void JsonField::reject(std::string_view complaint) const {
  if (document_->is_request()) bad_field(place_, "{} {}", place_, complaint);
  if (place_.empty()) bad_input("{} {}", document_->name, complaint);
  bad_field(place_, "{}: {} {}", document_->name, place_, complaint);
}

void JsonField::unsupported() const {
  if (!present()) reject("is missing");
  reject(fmt::format("= {:.80} is not supported", value_->dump(-1, ' ', true)));
}

}  // namespace hearth
