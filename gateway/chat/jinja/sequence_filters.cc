// Filters that go through a list, or anything else that a loop can.

#include <algorithm>
#include <charconv>

#include "gateway/chat/jinja/access.h"
#include "gateway/chat/jinja/call.h"
#include "gateway/chat/jinja/operators.h"
#include "gateway/chat/jinja/printing.h"
#include "gateway/chat/jinja/strings.h"

namespace hearth::jinja {
namespace {

Items subject_items(const Call& call) {
  Items items = call.subject.iterate(call.budget()).items();
  call.budget().spend(items.size());
  return items;
}

// Follows a path such as "function.name" or "0".
Value pick(const Call& call, Value item, const Argument& path, const Argument& fallback = {}) {
  if (!is_given(path)) return item;
  const auto follow = [&](const Value& key) {
    item = get_item(item, key, call.runtime);
    if (is_given(fallback) && item.is(Kind::kUndefined)) item = *fallback;
  };
  if (!path->is(Kind::kString)) {
    follow(*path);
    return item;
  }
  split(path->text().view(), ".", -1, Side::kLeft, [&](std::string_view part) {
    uint32_t index = 0;
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), index);
    call.budget().scan(part.size());
    const bool is_index = error == std::errc() && end == part.data() + part.size();
    follow(is_index ? Value::integer(index) : call.string(Text(part)));
  });
  return item;
}

// Each item after what it is sorted by.
Members with_keys(const Call& call, const Items& items, const Argument& case_sensitive,
                  const Argument& path) {
  Members keyed;
  for (const Value& item : items) {
    Value key = pick(call, item, path);
    if (key.is(Kind::kString) && !is_set(case_sensitive)) {
      call.budget().scan(key.text().size());
      key = call.string(change_case(key.text(), Casing::kLower));
    }
    keyed.emplace_back(std::move(key), item);
  }
  return keyed;
}

Value sorted_list(const Call& call, Members keyed, const Argument& reverse) {
  const bool descending = reverse && reverse->whole() != 0;
  std::stable_sort(keyed.begin(), keyed.end(), [&](const auto& a, const auto& b) {
    const std::strong_ordering result = order(a.first, b.first, call.budget());
    return descending ? std::is_gt(result) : std::is_lt(result);
  });
  Items items;
  for (auto& member : keyed) items.push_back(std::move(member.second));
  return call.sequence(Kind::kList, std::move(items));
}

Value sort_filter(const Call& call) {
  const auto [reverse, case_sensitive, path] =
      call.bind(0, "reverse", "case_sensitive", "attribute");
  if (path && path->is(Kind::kString) && path->text().view().find(',') != kNowhere) {
    bad_input("'sort' by several attributes is not supported");
  }
  Members keyed = with_keys(call, subject_items(call), case_sensitive, path);
  // In a list, keys that are equal need no order.
  for (auto& member : keyed) member.first = call.sequence(Kind::kList, {member.first});
  return sorted_list(call, std::move(keyed), reverse);
}

Value dictsort_filter(const Call& call) {
  const auto [case_sensitive, by, reverse] = call.bind(0, "case_sensitive", "by", "reverse");
  const std::string_view part = by ? by->text().view() : "key";
  if (part != "key" && part != "value") bad_input("'dictsort' sorts by 'key' or 'value'");
  return sorted_list(call,
                     with_keys(call, pairs_of(call.subject.members(), call.budget()),
                               case_sensitive, Value::integer(part == "key" ? 0 : 1)),
                     reverse);
}

Value extreme_filter(const Call& call) {
  const auto [case_sensitive, path] = call.bind(0, "case_sensitive", "attribute");
  const Members keyed = with_keys(call, subject_items(call), case_sensitive, path);
  const auto best = std::min_element(keyed.begin(), keyed.end(), [&](const auto& a, const auto& b) {
    return compare(call.name == "min" ? "<" : ">", a.first, b.first, call.budget());
  });
  return best == keyed.end() ? Value() : best->second;
}

Value unique_filter(const Call& call) {
  const auto [case_sensitive, path] = call.bind(0, "case_sensitive", "attribute");
  Members seen;
  Items items;
  for (const auto& [key, item] : with_keys(call, subject_items(call), case_sensitive, path)) {
    if (find_member(seen, key, call.budget()) != nullptr) continue;
    seen.emplace_back(key, Value());
    items.push_back(item);
  }
  return call.sequence(Kind::kGenerator, std::move(items));
}

Value length_filter(const Call& call) { return Value::integer(call.alone().length(call.budget())); }

Value list_filter(const Call& call) {
  call.alone();
  return call.sequence(Kind::kList, subject_items(call));
}

Value end_filter(const Call& call) {
  const bool first = call.name == "first";
  const Value& subject = call.alone();
  if (!first && subject.is(Kind::kGenerator)) subject.mismatch("a list");
  if (subject.is(Kind::kString) && !(first && subject.is_markup())) {
    return get_item(subject, Value::integer(first ? 0 : -1), call.runtime);
  }
  const Value list = subject.iterate(call.budget());
  if (list.items().empty()) return Value::undefined(call.name);
  return first ? list.items().front() : list.items().back();
}

Value reverse_filter(const Call& call) {
  if (call.alone().is(Kind::kString)) {
    return get_slice(call.subject, Value::none(), Value::none(), Value::integer(-1), call.budget());
  }
  Items items = subject_items(call);
  std::reverse(items.begin(), items.end());
  return call.sequence(call.subject.is(Kind::kGenerator) ? Kind::kList : Kind::kGenerator,
                       std::move(items));
}

Value items_filter(const Call& call) {
  if (call.alone().is(Kind::kUndefined)) return call.sequence(Kind::kGenerator, {});
  return call.sequence(Kind::kGenerator, pairs_of(call.subject.members(), call.budget()));
}

Value join_filter(const Call& call) {
  const auto [separator, path] = call.bind(0, "d", "attribute");
  const Items items = subject_items(call);
  Text joined;
  for (const Value& item : items) {
    if (separator && &item != items.data()) append_str(*separator, joined, call.budget());
    append_str(pick(call, item, path), joined, call.budget());
  }
  return call.string(std::move(joined));
}

Value sum_filter(const Call& call) {
  const auto [path, start] = call.bind(0, "attribute", "start");
  Value sum = start.value_or(Value::integer(0));
  if (sum.is(Kind::kString)) sum.mismatch("a number or a list");
  for (const Value& item : subject_items(call)) {
    sum = calculate("+", sum, pick(call, item, path), call.budget());
  }
  return sum;
}

// Calls the filter or test that the argument at `position` names, with the arguments after it.
Value call_named(const Call& call, size_t position, const Builtin& (*find)(std::string_view),
                 const Value& subject) {
  const auto name = call.positional.begin() + position;
  return find(name->text().view())(
      {call.runtime, subject, {name + 1, call.positional.end()}, call.named});
}

Value map_filter(const Call& call) {
  Items items = call.subject.is_true() ? subject_items(call) : Items();
  for (Value& item : items) {
    if (call.positional.empty()) {
      const auto [path, fallback] = call.bind(1, "attribute", "default");
      item = pick(call, item, path, fallback);
    } else {
      item = call_named(call, 0, filter_named, item);
    }
  }
  return call.sequence(Kind::kGenerator, std::move(items));
}

Value select_filter(const Call& call) {
  const size_t test_position = call.name.ends_with("attr") ? 1 : 0;
  Items kept;
  for (const Value& item : call.subject.is_true() ? subject_items(call) : Items()) {
    if (call.positional.size() < test_position) bad_input("'{}' needs an attribute", call.name);
    Value verdict = test_position == 0 ? item : pick(call, item, call.positional[0]);
    if (call.positional.size() > test_position) {
      verdict = call_named(call, test_position, test_named, verdict);
    }
    if (verdict.is_true() == call.name.starts_with("select")) kept.push_back(item);
  }
  return call.sequence(Kind::kGenerator, std::move(kept));
}

constexpr auto kSequenceFilters = std::to_array<Builtin>({
    {"count", length_filter},      {"dictsort", dictsort_filter}, {"first", end_filter},
    {"items", items_filter},       {"join", join_filter},         {"last", end_filter},
    {"length", length_filter},     {"list", list_filter},         {"map", map_filter},
    {"max", extreme_filter},       {"min", extreme_filter},       {"reject", select_filter},
    {"rejectattr", select_filter}, {"reverse", reverse_filter},   {"select", select_filter},
    {"selectattr", select_filter}, {"sort", sort_filter},         {"sum", sum_filter},
    {"unique", unique_filter},
});

}  // namespace

std::span<const Builtin> sequence_filters() { return kSequenceFilters; }

}  // namespace hearth::jinja
