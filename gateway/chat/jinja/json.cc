#include "gateway/chat/jinja/json.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "common/base/json.h"
#include "gateway/chat/jinja/operators.h"
#include "gateway/chat/jinja/printing.h"
#include "gateway/chat/jinja/strings.h"

namespace hearth::jinja {
namespace {

std::string json_scalar(const Value& value) {
  if (value.is(Kind::kNone)) return "null";
  if (value.is(Kind::kBool)) return value.is_true() ? "true" : "false";
  if (value.is(Kind::kInteger)) return std::to_string(value.whole());
  if (!value.is(Kind::kFloat)) value.mismatch("a value that JSON can hold");
  if (std::isnan(value.number())) return "NaN";
  if (std::isinf(value.number())) return value.number() < 0 ? "-Infinity" : "Infinity";
  return float_repr(value.number());
}

struct JsonWriter {
  const JsonStyle& style;
  Budget& budget;
  Text out;

  void write(const Value& value, size_t level) {
    budget.spend(2);
    if (value.is(Kind::kString)) return write_string(value.text());
    if (value.is(Kind::kDict)) return write_object(value.members(), level);
    if (!value.is(Kind::kList) && !value.is(Kind::kTuple)) return out.append(json_scalar(value));
    write_items("[]", value.items().size(), level,
                [&](size_t i) { write(value.items()[i], level + 1); });
  }

  void write_object(Members members, size_t level) {
    if (style.sort_keys) {
      std::stable_sort(members.begin(), members.end(), [this](const auto& a, const auto& b) {
        return std::is_lt(order(a.first, b.first, budget));
      });
    }
    write_items("{}", members.size(), level, [&](size_t i) {
      const auto& [key, item] = members[i];
      write_string(key.is(Kind::kString) ? key.text() : Text(json_scalar(key)));
      put(style.key_separator);
      write(item, level + 1);
    });
  }

  void write_items(std::string_view brackets, size_t count, size_t level,
                   FunctionRef<void(size_t)> write_item) {
    out.append(brackets.substr(0, 1));
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) put(style.item_separator);
      break_line(level + 1);
      write_item(i);
    }
    if (count > 0) break_line(level);
    out.append(brackets.substr(1));
  }

  void write_string(const Text& text) {
    budget.scan(text.size());
    out.append("\"");
    append_rewritten(text, out, [this](char32_t character, size_t, std::string& escape) {
      const auto code = static_cast<uint32_t>(character);
      const size_t named = std::u32string_view(U"\"\\\b\f\n\r\t").find(character);
      if (named != kNowhere) {
        escape = {'\\', "\"\\bfnrt"[named]};
      } else if (style.ensure_ascii && code > 0xFFFF) {
        escape = fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
      } else if (code < ' ' || (style.ensure_ascii && code > '~')) {
        escape = fmt::format("\\u{:04x}", code);
      }
    });
    out.append("\"");
  }

  void break_line(size_t level) {
    if (!style.indent) return;
    out.append("\n");
    for (size_t i = 0; i < level; ++i) put(*style.indent);
  }

  void put(const Text& text) {
    budget.copy(text.footprint());
    out.append(text);
  }
};

// Takes the parser's events, since its own objects either lose the order or take quadratic time.
class JsonReader final : public Json::json_sax_t {
 public:
  JsonReader(std::string_view name, bool rounds) : name_(name), rounds_(rounds), open_(1) {}

  const Value& result() const { return open_[0].items[0]; }

  bool null() override { return add(Value::none()); }
  bool boolean(bool flag) override { return add(Value::boolean(flag)); }
  bool number_integer(int64_t number) override { return add(Value::integer(number)); }
  bool number_unsigned(uint64_t number) override {
    if (number > INT64_MAX) return number_float(static_cast<double>(number), "");
    return add(Value::integer(static_cast<int64_t>(number)));
  }
  bool number_float(double number, const std::string& text) override {
    if (!rounds_ && text.find_first_not_of("-0123456789") == kNowhere) refuse_integer();
    return add(Value::real(number));
  }
  bool string(std::string& text) override {
    return add(Value::string(Text(text, Origin::kInput), budget_));
  }
  bool binary(Json::binary_t& /*bytes*/) override { return false; }
  bool key(std::string& text) override { return string(text); }

  bool start_array(size_t /*count*/) override {
    if (open_.size() > kMaxValueDepth) {
      bad_input("{} nests deeper than {} levels", name_, kMaxValueDepth);
    }
    open_.emplace_back();
    return true;
  }
  bool start_object(size_t count) override { return start_array(count); }
  bool end_array() override { return add(Value::sequence(Kind::kList, close(), budget_)); }
  bool end_object() override {
    const Items items = close();
    Members members;
    std::map<std::string_view, size_t> places;  // A repeated key keeps its first place.
    for (size_t i = 0; i < items.size(); i += 2) {
      const auto [place, is_new] = places.emplace(items[i].text().view(), members.size());
      if (is_new) members.emplace_back(items[i], Value());
      members[place->second].second = items[i + 1];
    }
    return add(Value::dict(std::move(members), budget_));
  }

  bool parse_error(size_t byte, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    bad_input("{} is not valid JSON: it goes wrong at byte {}", name_, byte);
  }

 private:
  struct Container {
    Items items;  // For an object, keys and values in turn.
  };

  bool add(Value value) {
    budget_.spend(1);
    open_.back().items.push_back(std::move(value));
    return true;
  }

  Items close() {
    Items items = std::move(open_.back().items);
    open_.pop_back();
    return items;
  }

  [[noreturn]] void refuse_integer() const { bad_input("{} holds an integer past 64 bits", name_); }

  std::string_view name_;
  bool rounds_;
  Budget budget_;
  std::vector<Container> open_;
};

}  // namespace

Text write_json(const Value& value, const JsonStyle& style, Budget& budget) {
  JsonWriter writer{style, budget};
  writer.write(value, 0);
  return std::move(writer.out);
}

Value read_json(std::string_view json, std::string_view name, bool rounds_integers) {
  JsonReader reader(name, rounds_integers);
  Json::sax_parse(json, &reader);
  return reader.result();
}

}  // namespace hearth::jinja
