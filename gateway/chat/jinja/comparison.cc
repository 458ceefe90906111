#include <algorithm>
#include <cmath>

#include "gateway/chat/jinja/operators.h"
#include "gateway/chat/jinja/strings.h"

namespace hearth::jinja {
namespace {

// Holds every integer and every float exactly.
long double exact(const Value& value) {
  return value.is_whole() ? static_cast<long double>(value.whole()) : value.number();
}

bool equal_members(const Members& left, const Members& right, Budget& budget) {
  return left.size() == right.size() && std::ranges::all_of(left, [&](const auto& member) {
           const Value* other = find_member(right, member.first, budget);
           return other != nullptr && equal(member.second, *other, budget);
         });
}

bool contains(const Value& whole, const Value& part, Budget& budget) {
  if (whole.is(Kind::kString)) {
    budget.copy(whole.text().size());
    return find_first(whole.text().view(), part.text().view()) != kNowhere;
  }
  if (whole.is(Kind::kDict)) return find_member(whole.members(), part, budget) != nullptr;
  const Value list = whole.iterate(budget);
  return std::ranges::any_of(list.items(),
                             [&](const Value& item) { return equal(item, part, budget); });
}

}  // namespace

bool equal(const Value& left, const Value& right, Budget& budget) {
  budget.spend(1);
  if (left.is_number() && right.is_number()) return exact(left) == exact(right);
  if (left.kind() != right.kind()) return false;
  switch (left.kind()) {
    case Kind::kString:
      if (left.text().size() != right.text().size()) return false;
      budget.copy(left.text().size());
      return left.text().view() == right.text().view();
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kRange:
      return std::ranges::equal(left.items(), right.items(), [&](const Value& a, const Value& b) {
        return equal(a, b, budget);
      });
    case Kind::kDict: return equal_members(left.members(), right.members(), budget);
    case Kind::kView:
    case Kind::kGenerator:
    case Kind::kMethod: bad_input("comparing {} is not supported", left.type_name());
    default: return left.id() == right.id();
  }
}

std::strong_ordering order(const Value& left, const Value& right, Budget& budget) {
  budget.spend(1);
  if (left.is_number() && right.is_number()) {
    if (std::isnan(left.number()) || std::isnan(right.number())) {
      bad_input("ordering NaN is not supported");
    }
    if (exact(left) == exact(right)) return std::strong_ordering::equal;
    return exact(left) < exact(right) ? std::strong_ordering::less : std::strong_ordering::greater;
  }
  if (left.is(Kind::kString) && right.is(Kind::kString)) {
    budget.copy(std::min(left.text().size(), right.text().size()));
    return left.text().view().compare(right.text().view()) <=> 0;
  }
  if (left.kind() != right.kind() || !(left.is(Kind::kList) || left.is(Kind::kTuple))) {
    bad_input("{} and {} have no order", left.type_name(), right.type_name());
  }
  const Items& a = left.items();
  const Items& b = right.items();
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    if (!equal(a[i], b[i], budget)) return order(a[i], b[i], budget);
  }
  return a.size() <=> b.size();
}

bool compare(std::string_view operation, const Value& left, const Value& right, Budget& budget) {
  if (operation == "==") return equal(left, right, budget);
  if (operation == "!=") return !equal(left, right, budget);
  if (operation == "in") return contains(right, left, budget);
  if (operation == "not in") return !contains(right, left, budget);
  const std::strong_ordering result = order(left, right, budget);
  if (std::is_eq(result)) return operation.ends_with('=');
  return std::is_lt(result) == operation.starts_with('<');
}

bool is_hashable(const Value& value, Budget& budget) {
  budget.spend(1);
  if (value.is(Kind::kTuple)) {
    return std::ranges::all_of(value.items(),
                               [&](const Value& item) { return is_hashable(item, budget); });
  }
  return !value.is(Kind::kList) && !value.is(Kind::kDict) && !value.is(Kind::kView);
}

const Value* find_member(const Members& members, std::string_view key, Budget& budget) {
  for (const auto& [name, value] : members) {
    budget.copy(key.size());
    if (name.is(Kind::kString) && name.text().view() == key) return &value;
  }
  return nullptr;
}

const Value* find_member(const Members& members, const Value& key, Budget& budget) {
  if (key.is(Kind::kString)) return find_member(members, key.text().view(), budget);
  if (!is_hashable(key, budget)) bad_input("{} cannot be a key", key.type_name());
  for (const auto& [name, value] : members) {
    if (equal(name, key, budget)) return &value;
  }
  return nullptr;
}

void set_member(Members& members, const Value& key, Value value, Budget& budget) {
  if (const Value* found = find_member(members, key, budget)) {
    *const_cast<Value*>(found) = std::move(value);
  } else {
    budget.spend(2);
    members.emplace_back(key, std::move(value));
  }
}

}  // namespace hearth::jinja
