#include "gateway/chat/jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>

#include "gateway/chat/jinja/strings.h"

namespace hearth::jinja {
namespace {

constexpr size_t kAllocationSteps = 3;

struct ItemStore {
  Items items;
  mutable bool used = false;  // Only of a generator.
};

// Bounded, since values are compared, printed and freed by recursion.
uint8_t depth_around(size_t deepest, size_t count) {
  if (deepest >= kMaxValueDepth) bad_input("a value nests deeper than {} levels", kMaxValueDepth);
  if (count > kMaxItems) bad_input("a list has more than {} items", kMaxItems);
  return static_cast<uint8_t>(deepest + 1);
}

}  // namespace

Value Value::handle(Kind kind, int64_t number) {
  Value value;
  value.kind_ = kind;
  value.number_ = number;
  return value;
}

Value Value::undefined(std::string_view name) {
  Value value;
  value.data_ = std::make_shared<std::string>(name.substr(0, 40));
  return value;
}

Value Value::real(double number) { return handle(Kind::kFloat, std::bit_cast<int64_t>(number)); }

Value Value::string(Text text) {
  Value value = handle(Kind::kString, 0);
  value.data_ = std::make_shared<Text>(std::move(text));
  return value;
}

Value Value::string(Text text, Budget& budget) {
  budget.spend(kAllocationSteps);
  budget.copy(text.footprint());
  return string(std::move(text));
}

Value Value::markup(Text text, Budget& budget) {
  Value value = string(std::move(text), budget);
  value.number_ = 1;
  return value;
}

Value Value::sequence(Kind kind, Items items, Budget& budget) {
  budget.spend(kAllocationSteps + items.size());
  Value value = handle(kind, 0);
  for (const Value& item : items) value.depth_ = std::max(value.depth_, item.depth_);
  value.depth_ = depth_around(value.depth_, items.size());
  value.data_ = std::make_shared<ItemStore>(ItemStore{std::move(items)});
  return value;
}

Value Value::dict(Members members, Budget& budget) {
  budget.spend(kAllocationSteps + 2 * members.size());
  Value value = handle(Kind::kDict, 0);
  for (const auto& [key, item] : members) {
    value.depth_ = std::max({value.depth_, key.depth_, item.depth_});
  }
  value.depth_ = depth_around(value.depth_, members.size());
  value.data_ = std::make_shared<Members>(std::move(members));
  return value;
}

bool Value::is_true() const {
  if (is(Kind::kUndefined) || is(Kind::kNone)) return false;
  if (is_number()) return number() != 0;
  if (is(Kind::kString)) return !text().empty();
  if (is(Kind::kDict)) return !members().empty();
  return is(Kind::kGenerator) || !has_items() || !items().empty();
}

int64_t Value::whole() const {
  if (!is_whole()) mismatch("an integer");
  return number_;
}

double Value::number() const {
  if (!is_number()) mismatch("a number");
  return is_whole() ? static_cast<double>(number_) : std::bit_cast<double>(number_);
}

const Text& Value::text() const {
  if (!is(Kind::kString)) mismatch("a string");
  return *static_cast<const Text*>(data_.get());
}

const Items& Value::items() const {
  if (!has_items()) mismatch("a list");
  return static_cast<const ItemStore*>(data_.get())->items;
}

const Members& Value::members() const {
  if (!is(Kind::kDict)) mismatch("a dict");
  return *static_cast<const Members*>(data_.get());
}

size_t Value::length(Budget& budget) const {
  if (is(Kind::kUndefined)) return 0;
  if (is(Kind::kDict)) return members().size();
  if (is(Kind::kString)) {
    budget.copy(text().size());
    return count_characters(text().view());
  }
  if (is(Kind::kGenerator) || !has_items()) mismatch("something with a length");
  return items().size();
}

Value Value::iterate(Budget& budget) const {
  // Ours is computed at once, so it cannot tell how much of it Python would have left.
  if (is(Kind::kGenerator) &&
      std::exchange(static_cast<const ItemStore*>(data_.get())->used, true)) {
    bad_input("a second pass over a generator is not supported; add '| list'");
  }
  if (has_items()) return *this;
  Items parts;
  if (is(Kind::kDict)) {
    for (const auto& member : members()) parts.push_back(member.first);
  } else if (is(Kind::kString)) {
    for (size_t at = 0; at < text().size();) {
      const size_t next = next_character(text().view(), at);
      parts.push_back(string(text().slice(std::exchange(at, next), next), budget));
    }
  } else if (!is(Kind::kUndefined)) {
    mismatch("something to loop over");
  }
  return sequence(Kind::kList, std::move(parts), budget);
}

std::string_view Value::type_name() const {
  constexpr std::array kNames = {
      "an undefined value", "none",    "a boolean",   "an integer", "a float",
      "a string",           "a list",  "a tuple",     "a range",    "a dict view",
      "a generator",        "a dict",  "a namespace", "a loop",     "a macro",
      "a function",         "a method"};
  return kNames[static_cast<size_t>(kind_)];
}

void Value::mismatch(std::string_view needed) const {
  if (is(Kind::kUndefined) && data_) {
    bad_input("'{}' is undefined", *static_cast<const std::string*>(data_.get()));
  }
  bad_input("{} is needed, and not {}", needed, type_name());
}

}  // namespace hearth::jinja
