// Methods of Python's str, list, tuple and dict.

#include <algorithm>

#include "gateway/chat/jinja/access.h"
#include "gateway/chat/jinja/call.h"
#include "gateway/chat/jinja/operators.h"
#include "gateway/chat/jinja/printing.h"
#include "gateway/chat/jinja/strings.h"

namespace hearth::jinja {
namespace {

const Text& self_text(const Call& call) {
  if (call.subject.is_markup()) bad_input("'{}' of a safe string is not supported", call.name);
  return call.subject.text();
}

Value self_part(const Call& call, std::string_view part) {
  return call.string(part_of(self_text(call), part));
}

template <Casing kCasing>
Value case_method(const Call& call) {
  call.alone();
  return call.string(change_case(self_text(call), kCasing));
}

template <Side kSide>
Value strip_method(const Call& call) {
  const auto [characters] = call.bind(0, "");
  return self_part(call, strip(self_text(call).view(), kSide, optional_string(characters)));
}

template <Side kSide>
Value split_method(const Call& call) {
  const auto [separator, limit] = call.bind(0, "sep", "maxsplit");
  Items pieces;
  split(self_text(call).view(), optional_string(separator), limit ? limit->whole() : -1, kSide,
        [&](std::string_view piece) { pieces.push_back(self_part(call, piece)); });
  if (kSide == Side::kRight) std::reverse(pieces.begin(), pieces.end());
  return call.sequence(Kind::kList, std::move(pieces));
}

Value splitlines_method(const Call& call) {
  const auto [keep_ends] = call.bind(0, "keepends");
  Items lines;
  split_lines(self_text(call).view(), keep_ends && keep_ends->whole() != 0,
              [&](std::string_view line) { lines.push_back(self_part(call, line)); });
  return call.sequence(Kind::kList, std::move(lines));
}

template <Side kSide>
Value partition_method(const Call& call) {
  const auto [argument] = call.bind(1, "");
  const std::string_view text = self_text(call).view();
  const std::string_view separator = argument->text().view();
  if (separator.empty()) bad_input("the separator is empty");
  size_t at = kSide == Side::kLeft ? find_first(text, separator) : find_last(text, separator);
  const size_t size = at == kNowhere ? 0 : separator.size();
  if (at == kNowhere) at = kSide == Side::kLeft ? text.size() : 0;
  return call.sequence(Kind::kTuple,
                       {self_part(call, text.substr(0, at)), self_part(call, text.substr(at, size)),
                        self_part(call, text.substr(at + size))});
}

template <Side kSide>
bool has_affix(std::string_view text, const Value& affix) {
  const std::string_view part = affix.text().view();
  return kSide == Side::kLeft ? text.starts_with(part) : text.ends_with(part);
}

template <Side kSide>
Value affix_method(const Call& call) {
  const auto [affix] = call.bind(1, "");
  const Items choices = affix->is(Kind::kTuple) ? affix->items() : Items{*affix};
  call.budget().spend(choices.size());
  return Value::boolean(std::ranges::any_of(choices, [&call](const Value& choice) {
    call.budget().copy(choice.text().size());
    return has_affix<kSide>(call.subject.text().view(), choice);
  }));
}

template <Side kSide>
Value remove_affix_method(const Call& call) {
  const auto [affix] = call.bind(1, "");
  const std::string_view text = self_text(call).view();
  const size_t size = has_affix<kSide>(text, *affix) ? affix->text().size() : 0;
  return self_part(call, text.substr(kSide == Side::kLeft ? size : 0, text.size() - size));
}

template <Side kSide>
Value find_method(const Call& call) {
  const auto [part, start, stop] = call.bind(1, "", "", "");
  const Value none = Value::none();
  const Value window =
      get_slice(call.subject, start.value_or(none), stop.value_or(none), none, call.budget());
  const std::string_view text = window.text().view();
  const std::string_view sought = part->text().view();
  if (sought.empty() && start) bad_input("'{}' of '' from a position is not supported", call.name);
  const size_t at = kSide == Side::kLeft ? find_first(text, sought) : find_last(text, sought);
  if (at == kNowhere && call.name.ends_with("index")) bad_input("'{}' found nothing", call.name);
  if (at == kNowhere) return Value::integer(-1);
  const Value skipped = get_slice(call.subject, none, is_given(start) ? *start : Value::integer(0),
                                  none, call.budget());
  return Value::integer(skipped.length(call.budget()) + count_characters(text.substr(0, at)));
}

Value count_method(const Call& call) {
  const auto [part] = call.bind(1, "");
  if (part->text().empty()) return Value::integer(call.subject.length(call.budget()) + 1);
  int64_t pieces = 0;
  split(call.subject.text().view(), part->text().view(), -1, Side::kLeft,
        [&pieces](std::string_view) { ++pieces; });
  return Value::integer(pieces - 1);
}

Value replace_method(const Call& call) {
  const auto [old, with, limit] = call.bind(2, "", "", "");
  return call.string(replace(self_text(call), old->text().view(), with->text(),
                             limit ? limit->whole() : -1, call.budget()));
}

Value join_method(const Call& call) {
  const auto [parts] = call.bind(1, "");
  const Value list = parts->iterate(call.budget());
  const Text& separator = self_text(call);
  Text joined;
  for (const Value& part : list.items()) {
    call.budget().copy(separator.footprint() + part.text().footprint());
    if (&part != list.items().data()) joined.append(separator);
    joined.append(part.text());
  }
  return call.string(std::move(joined));
}

Value format_method(const Call& call) {
  return format_braces(self_text(call), call.positional, call.named, call.budget());
}

Value isspace_method(const Call& call) {
  const std::string_view text = call.alone().text().view();
  return Value::boolean(!text.empty() && strip(text, Side::kLeft).empty());
}

Value count_items_method(const Call& call) {
  const auto arguments = call.bind(1, "");
  return Value::integer(std::ranges::count_if(call.subject.items(), [&](const Value& item) {
    return equal(item, *arguments[0], call.budget());
  }));
}

Value index_items_method(const Call& call) {
  const auto [sought] = call.bind(1, "");
  const Items& items = call.subject.items();
  for (size_t i = 0; i < items.size(); ++i) {
    if (equal(items[i], *sought, call.budget())) return Value::integer(i);
  }
  bad_input("'index' found nothing");
}

Value get_method(const Call& call) {
  const auto [key, fallback] = call.bind(1, "", "");
  const Value* member = find_member(call.subject.members(), *key, call.budget());
  return member == nullptr ? fallback.value_or(Value::none()) : *member;
}

Value view_method(const Call& call) {
  const Members& members = call.alone().members();
  if (call.name == "items") return call.sequence(Kind::kView, pairs_of(members, call.budget()));
  Items items;
  for (const auto& [key, value] : members) items.push_back(call.name == "keys" ? key : value);
  return call.sequence(Kind::kView, std::move(items));
}

Value copy_method(const Call& call) { return call.alone(); }

constexpr auto kStringMethods = std::to_array<Builtin>({
    {"capitalize", case_method<Casing::kCapitalized>},
    {"count", count_method},
    {"endswith", affix_method<Side::kRight>},
    {"find", find_method<Side::kLeft>},
    {"format", format_method},
    {"index", find_method<Side::kLeft>},
    {"isspace", isspace_method},
    {"join", join_method},
    {"lower", case_method<Casing::kLower>},
    {"lstrip", strip_method<Side::kLeft>},
    {"partition", partition_method<Side::kLeft>},
    {"removeprefix", remove_affix_method<Side::kLeft>},
    {"removesuffix", remove_affix_method<Side::kRight>},
    {"replace", replace_method},
    {"rfind", find_method<Side::kRight>},
    {"rindex", find_method<Side::kRight>},
    {"rpartition", partition_method<Side::kRight>},
    {"rsplit", split_method<Side::kRight>},
    {"rstrip", strip_method<Side::kRight>},
    {"split", split_method<Side::kLeft>},
    {"splitlines", splitlines_method},
    {"startswith", affix_method<Side::kLeft>},
    {"strip", strip_method<Side::kBoth>},
    {"title", case_method<Casing::kTitle>},
    {"upper", case_method<Casing::kUpper>},
});

constexpr auto kListMethods = std::to_array<Builtin>(
    {{"copy", copy_method}, {"count", count_items_method}, {"index", index_items_method}});

constexpr auto kDictMethods = std::to_array<Builtin>({{"copy", copy_method},
                                                      {"get", get_method},
                                                      {"items", view_method},
                                                      {"keys", view_method},
                                                      {"values", view_method}});

}  // namespace

std::span<const Builtin> methods_of(Kind kind) {
  switch (kind) {
    case Kind::kString: return kStringMethods;
    case Kind::kList: return kListMethods;
    case Kind::kTuple:
    case Kind::kRange: return std::span(kListMethods).subspan(1);
    case Kind::kDict: return kDictMethods;
    default: return {};
  }
}

}  // namespace hearth::jinja
