// Filters that take one string, number or other value.

#include <algorithm>
#include <charconv>
#include <cmath>

#include "gateway/chat/jinja/call.h"
#include "gateway/chat/jinja/json.h"
#include "gateway/chat/jinja/operators.h"
#include "gateway/chat/jinja/printing.h"
#include "gateway/chat/jinja/strings.h"

namespace hearth::jinja {
namespace {

Text subject_str(const Call& call) {
  Text text = to_str(call.subject, call.budget());
  if (!call.subject.is(Kind::kString)) call.budget().scan(text.size());
  return text;
}

// For the filters after which a safe string is still safe.
Value like_subject(const Call& call, Text text) {
  return call.subject.is_markup() ? Value::markup(std::move(text), call.budget())
                                  : call.string(std::move(text));
}

void refuse_markup(const Call& call, const Value& value) {
  if (value.is_markup()) bad_input("'{}' of a safe string is not supported", call.name);
}

template <Casing kCasing>
Value case_filter(const Call& call) {
  call.alone();
  Text text = change_case(subject_str(call), kCasing);
  return kCasing == Casing::kJinjaTitle ? call.string(std::move(text))
                                        : like_subject(call, std::move(text));
}

Value string_filter(const Call& call) {
  return call.alone().is(Kind::kString) ? call.subject : call.string(subject_str(call));
}

Value safe_filter(const Call& call) {
  call.alone();
  return Value::markup(subject_str(call), call.budget());
}

Value escape_filter(const Call& call) {
  if (call.alone().is_markup()) return call.subject;
  return Value::markup(escape_html(subject_str(call)), call.budget());
}

Value trim_filter(const Call& call) {
  const auto [characters] = call.bind(0, "chars");
  const Text text = subject_str(call);
  return like_subject(call,
                      part_of(text, strip(text.view(), Side::kBoth, optional_string(characters))));
}

Value replace_filter(const Call& call) {
  const auto [old, with, limit] = call.bind(2, "old", "new", "count");
  Budget& budget = call.budget();
  return call.string(replace(subject_str(call), to_str(*old, budget).view(), to_str(*with, budget),
                             is_given(limit) ? limit->whole() : -1, budget));
}

Value format_filter(const Call& call) {
  refuse_markup(call, call.subject);
  if (!call.named.empty()) bad_input("'format' with named arguments is not supported");
  return format_percent(subject_str(call), call.positional, call.budget());
}

// A string, or a number of spaces.
Text indentation(const Call& call, const Value& width) {
  refuse_markup(call, width);
  if (width.is(Kind::kString)) return width.text();
  return calculate("*", Value::string(Text(" ")), width, call.budget()).text();
}

Value indent_filter(const Call& call) {
  const auto arguments = call.bind(0, "width", "first", "blank");
  const Text margin = indentation(call, arguments[0].value_or(Value::integer(4)));
  Text text = call.subject.text();
  text.append("\n");
  Text out;
  split_lines(text.view(), false, [&](std::string_view line) {
    const bool is_first = line.data() == text.view().data();
    call.budget().copy(margin.footprint());
    if (!is_first) out.append("\n");
    if (is_first ? is_set(arguments[1]) : !line.empty() || is_set(arguments[2])) out.append(margin);
    out.append(part_of(text, line));
  });
  return like_subject(call, std::move(out));
}

Value default_filter(const Call& call) {
  const auto [fallback, also_if_false] = call.bind(0, "default_value", "boolean");
  const bool missing =
      is_set(also_if_false) ? !call.subject.is_true() : call.subject.is(Kind::kUndefined);
  return missing ? fallback.value_or(Value::string(Text())) : call.subject;
}

Value tojson_filter(const Call& call) {
  const auto [ascii, indent, separators, sorted] =
      call.bind(0, "ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.ensure_ascii = is_set(ascii), .sort_keys = is_set(sorted)};
  if (is_given(indent)) {
    style.indent = indentation(call, *indent);
    style.item_separator = Text(",");
  }
  if (is_given(separators)) {
    const Value pair = separators->iterate(call.budget());
    if (pair.items().size() != 2) bad_input("'tojson' needs two separators");
    style.item_separator = pair.items()[0].text();
    style.key_separator = pair.items()[1].text();
    call.budget().copy(style.item_separator.footprint() + style.key_separator.footprint());
  }
  return call.string(write_json(call.subject, style, call.budget()));
}

// Nothing if Python too finds no number in it.
std::optional<Value> to_number(const Value& value) {
  if (value.is(Kind::kUndefined)) value.mismatch("a number");
  if (value.is_number()) return value;
  if (!value.is(Kind::kString)) return std::nullopt;
  std::string_view text = strip(value.text().view(), Side::kBoth);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const char* const end = text.data() + text.size();
  int64_t whole = 0;
  const auto as_whole = std::from_chars(text.data(), end, whole);
  if (as_whole.ec == std::errc() && as_whole.ptr == end && whole != 0) return Value::integer(whole);
  double real = 0;
  const auto as_real = std::from_chars(text.data(), end, real);
  if (as_real.ec == std::errc() && as_real.ptr == end && !text.ends_with(')')) {
    return Value::real(real);
  }
  // Python also reads 1_000, 1e999 and the digits of other scripts.
  const bool may_be_number = std::ranges::all_of(text, [](char byte) {
    return (byte & 0x80) != 0 || std::string_view("0123456789_.eE+-").find(byte) != kNowhere;
  });
  if (may_be_number && (as_real.ec == std::errc::result_out_of_range ||
                        text.find_first_not_of("0123456789.eE+-") != kNowhere)) {
    bad_input("reading '{}' as a number is not supported", text.substr(0, 40));
  }
  return std::nullopt;
}

Value int_filter(const Call& call) {
  const auto [fallback] = call.bind(0, "default");
  const std::optional<Value> number = to_number(call.subject);
  if (!number || std::isnan(number->number())) return fallback.value_or(Value::integer(0));
  if (number->is_whole()) return Value::integer(number->whole());
  if (std::abs(number->number()) >= 0x1p63) bad_input("an integer past 64 bits is not supported");
  return Value::integer(static_cast<int64_t>(number->number()));
}

Value float_filter(const Call& call) {
  const auto [fallback] = call.bind(0, "default");
  const std::optional<Value> number = to_number(call.subject);
  return number ? Value::real(number->number()) : fallback.value_or(Value::real(0));
}

Value abs_filter(const Call& call) {
  const Value& value = call.alone();
  if (!value.is_whole()) return Value::real(std::abs(value.number()));
  return calculate("*", value, Value::integer(value.whole() < 0 ? -1 : 1), call.budget());
}

constexpr auto kScalarFilters = std::to_array<Builtin>({
    {"abs", abs_filter},
    {"capitalize", case_filter<Casing::kCapitalized>},
    {"d", default_filter},
    {"default", default_filter},
    {"e", escape_filter},
    {"escape", escape_filter},
    {"float", float_filter},
    {"format", format_filter},
    {"indent", indent_filter},
    {"int", int_filter},
    {"lower", case_filter<Casing::kLower>},
    {"replace", replace_filter},
    {"safe", safe_filter},
    {"string", string_filter},
    {"title", case_filter<Casing::kJinjaTitle>},
    {"tojson", tojson_filter},
    {"trim", trim_filter},
    {"upper", case_filter<Casing::kUpper>},
});

}  // namespace

std::span<const Builtin> scalar_filters() { return kScalarFilters; }

}  // namespace hearth::jinja
