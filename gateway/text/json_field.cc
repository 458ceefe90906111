#include "gateway/text/json_field.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <system_error>
#include <utility>

#include "common/base/error.h"
#include "common/base/json.h"

namespace hearth {

struct JsonField::Document {
  Document(const std::filesystem::path& path, Json content)
      : name(path.string()), root(std::move(content)) {}

  std::string name;
  Json root;
};

JsonField::JsonField(std::shared_ptr<const Document> document, const Json* value, std::string place)
    : document_(std::move(document)), value_(value), place_(std::move(place)) {}

JsonField JsonField::parse(std::string_view text, const std::filesystem::path& path) {
  const auto document =
      std::make_shared<const Document>(path, parse_json_file(text, path.native()));
  return {document, &document->root, ""};
}

JsonField JsonField::read(const std::filesystem::path& path) {
  const auto document = std::make_shared<const Document>(path, read_json_object(path));
  return {document, &document->root, ""};
}

JsonField JsonField::read_if_present(const std::filesystem::path& path) {
  // A dangling link counts as present, so that a broken download is reported.
  std::error_code ignored;
  if (exists(symlink_status(path, ignored))) return read(path);
  return {std::make_shared<const Document>(path, Json()), nullptr, ""};
}

bool JsonField::present() const { return value_ != nullptr && !value_->is_null(); }
bool JsonField::is_text() const { return present() && value_->is_string(); }
bool JsonField::is_list() const { return present() && value_->is_array(); }
bool JsonField::is_object() const { return present() && value_->is_object(); }
size_t JsonField::size() const { return present() ? value_->size() : 0; }

JsonField JsonField::member(std::string_view key, const Json* value) const {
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
  if (present() && value_->is_number_float()) {  // Tools that know only doubles write 30.0.
    constexpr double kLargestExact = 0x1p53;
    const auto real = value_->get<double>();
    if (std::abs(real) <= kLargestExact && real == std::trunc(real)) {
      return static_cast<int64_t>(real);
    }
  }
  if (!present() || !value_->is_number_integer()) reject("must be an integer");
  if (!value_->is_number_unsigned()) return value_->get<int64_t>();
  return std::min<uint64_t>(value_->get<uint64_t>(), std::numeric_limits<int64_t>::max());
}

bool JsonField::flag_or(bool fallback) const {
  if (!present()) return fallback;
  if (*value_ == 0 || *value_ == 1) return *value_ == 1;  // Python takes these for flags.
  if (!value_->is_boolean()) reject("must be true or false");
  return value_->get<bool>();
}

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

void JsonField::reject(std::string_view complaint) const {
  if (place_.empty()) bad_input("{} {}", document_->name, complaint);
  bad_input("{}: {} {}", document_->name, place_, complaint);
}

void JsonField::unsupported() const {
  if (!present()) reject("is missing");
  reject(fmt::format("= {:.80} is not supported", value_->dump()));
}

}  // namespace hearth
