#include "gateway/chat/jinja/access.h"

#include <algorithm>

#include "gateway/chat/jinja/operators.h"
#include "gateway/chat/jinja/strings.h"

namespace hearth::jinja {
namespace {

// `words` has a space at either end.
bool lists_word(std::string_view words, std::string_view word) {
  for (size_t at = words.find(word, 1); at != kNowhere; at = words.find(word, at + 1)) {
    if (words[at - 1] == ' ' && words.substr(at + word.size()).starts_with(' ')) {
      return word.find(' ') == kNowhere;
    }
  }
  return false;
}

// What Python's types have and ours lack. To call these undefined would change a template's course.
std::string_view missing_attributes(Kind kind) {
  switch (kind) {
    case Kind::kString:
      return " casefold center encode expandtabs format_map isalnum isalpha isascii isdecimal "
             "isdigit isidentifier islower isnumeric isprintable istitle isupper ljust maketrans "
             "rjust swapcase translate zfill striptags unescape ";
    case Kind::kBool:
    case Kind::kInteger:
    case Kind::kFloat:
      return " as_integer_ratio bit_count bit_length conjugate denominator from_bytes fromhex hex "
             "imag is_integer numerator real to_bytes ";
    case Kind::kRange: return " start step stop ";
    case Kind::kDict: return " fromkeys ";
    case Kind::kView: return " isdisjoint mapping ";
    case Kind::kGenerator: return " close send throw gi_running gi_suspended gi_yieldfrom ";
    default: return " ";
  }
}

// The sandbox hides these.
std::string_view mutating_methods(Kind kind) {
  if (kind == Kind::kDict) return " clear pop popitem setdefault update ";
  return kind == Kind::kList ? " append clear extend insert pop remove reverse sort " : " ";
}

std::optional<Value> own_attribute(const Value& value, std::string_view name, Runtime& runtime) {
  if (value.is(Kind::kUndefined)) value.mismatch("a value");
  if (value.is(Kind::kNamespace)) {
    const Value* member = find_member(runtime.namespaces[value.id()], name, runtime.budget);
    return member == nullptr ? std::nullopt : std::optional(*member);
  }
  if (find_builtin(methods_of(value.kind()), name) != nullptr) {
    return Value::handle(Kind::kMethod, 0);
  }
  if (lists_word(mutating_methods(value.kind()), name)) return Value::undefined(name);
  const bool opaque = value.is(Kind::kLoop) || value.is(Kind::kMacro) || value.is(Kind::kFunction);
  if (opaque || lists_word(missing_attributes(value.kind()), name)) {
    bad_input("'{}' of {} is not supported", name.substr(0, 40), value.type_name());
  }
  return std::nullopt;
}

Value string_like(const Value& model, Text text, Budget& budget) {
  return model.is_markup() ? Value::markup(std::move(text), budget)
                           : Value::string(std::move(text), budget);
}

Value item_at(const Value& value, int64_t index, Budget& budget) {
  const auto length = static_cast<int64_t>(value.length(budget));
  if (index < -length || index >= length) return Value::undefined(fmt::format("[{}]", index));
  if (index < 0) index += length;
  if (value.is_indexable()) return value.items()[index];
  const Text& text = value.text();
  size_t at = 0;
  for (; index > 0; --index) at = next_character(text.view(), at);
  budget.scan(at);
  return string_like(value, text.slice(at, next_character(text.view(), at)), budget);
}

struct Stride {
  int64_t first;
  int64_t step;
  int64_t count;
};

Stride resolve_slice(int64_t length, const Value& start, const Value& stop, const Value& step) {
  const int64_t by = step.is(Kind::kNone) ? 1 : std::clamp(step.whole(), -length - 1, length + 1);
  if (by == 0) bad_input("a slice's step is zero");
  const int64_t low = by < 0 ? -1 : 0;
  const int64_t high = low + length;
  const auto bound = [&](const Value& given, int64_t fallback) {
    if (given.is(Kind::kNone)) return fallback;
    return std::clamp(given.whole() + (given.whole() < 0 ? length : 0), low, high);
  };
  const int64_t first = bound(start, by < 0 ? high : low);
  const int64_t distance = bound(stop, by < 0 ? low : high) - first;
  return {first, by, std::max<int64_t>(0, (distance + by + (by < 0 ? 1 : -1)) / by)};
}

Text slice_text(const Text& text, Stride stride) {
  const std::string_view view = text.view();
  size_t at = 0;
  const auto move_by = [&](int64_t characters) {
    for (; characters > 0; --characters) at = next_character(view, at);
    for (; characters < 0; ++characters) at = previous_character(view, at);
    return at;
  };
  if (stride.step == 1) {
    const size_t begin = move_by(stride.first);
    return text.slice(begin, move_by(stride.count));
  }
  Text result;
  for (int64_t i = 0; i < stride.count; ++i) {
    move_by(i == 0 ? stride.first : stride.step);
    result.append(text, at, next_character(view, at));
  }
  return result;
}

}  // namespace

Value get_attribute(const Value& value, std::string_view name, Runtime& runtime) {
  if (std::optional<Value> own = own_attribute(value, name, runtime)) return *own;
  const Value* member =
      value.is(Kind::kDict) ? find_member(value.members(), name, runtime.budget) : nullptr;
  return member == nullptr ? Value::undefined(name) : *member;
}

Value get_item(const Value& value, const Value& key, Runtime& runtime) {
  if (value.is(Kind::kUndefined)) value.mismatch("a value");
  if (value.is(Kind::kDict) && is_hashable(key, runtime.budget)) {
    if (const Value* member = find_member(value.members(), key, runtime.budget)) return *member;
  }
  if (key.is_whole() && (value.is_indexable() || value.is(Kind::kString))) {
    return item_at(value, key.whole(), runtime.budget);
  }
  if (!key.is(Kind::kString)) return {};
  const std::string_view name = key.text().view();
  return own_attribute(value, name, runtime).value_or(Value::undefined(name));
}

Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step,
                Budget& budget) {
  if (!value.is_indexable() && !value.is(Kind::kString)) value.mismatch("a list or a string");
  const Stride stride = resolve_slice(value.length(budget), start, stop, step);
  if (value.is(Kind::kString)) {
    budget.scan(value.text().size());
    return string_like(value, slice_text(value.text(), stride), budget);
  }
  Items items;
  for (int64_t i = 0; i < stride.count; ++i) {
    items.push_back(value.items()[stride.first + i * stride.step]);
  }
  return Value::sequence(value.kind(), std::move(items), budget);
}

}  // namespace hearth::jinja
