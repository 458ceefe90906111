// Jinja's tests: what follows `is`.

#include "gateway/chat/jinja/call.h"
#include "gateway/chat/jinja/operators.h"

namespace hearth::jinja {
namespace {

template <Kind... kKinds>
Value kind_test(const Call& call) {
  const Kind kind = call.alone().kind();
  return Value::boolean(((kind == kKinds) || ...));
}

Value defined_test(const Call& call) { return Value::boolean(!call.alone().is(Kind::kUndefined)); }

template <bool kWanted>
Value flag_test(const Call& call) {
  return Value::boolean(call.alone().is(Kind::kBool) && call.subject.is_true() == kWanted);
}

Value has_remainder(const Call& call, const Value& divisor, int64_t remainder) {
  const Value rest = calculate("%", call.subject, divisor, call.budget());
  return Value::boolean(equal(rest, Value::integer(remainder), call.budget()));
}

template <int64_t kRemainder>
Value parity_test(const Call& call) {
  call.alone();
  return has_remainder(call, Value::integer(2), kRemainder);
}

Value divisible_test(const Call& call) { return has_remainder(call, *call.bind(1, "num")[0], 0); }

// Whether other values are one object is up to Python's memory management.
Value sameas_test(const Call& call) {
  const auto [other] = call.bind(1, "other");
  if (call.subject.kind() != other->kind()) return Value::boolean(false);
  if (!other->is(Kind::kNone) && !other->is(Kind::kBool)) {
    bad_input("'sameas' with {} is not supported", other->type_name());
  }
  return Value::boolean(call.subject.is_true() == other->is_true());
}

template <char... kSymbol>
Value comparison_test(const Call& call) {
  constexpr std::array kText = {kSymbol...};
  return Value::boolean(
      compare({kText.data(), kText.size()}, call.subject, *call.bind(1, "")[0], call.budget()));
}

constexpr auto kPredicates = std::to_array<Builtin>({
    {"defined", defined_test},
    {"undefined", kind_test<Kind::kUndefined>},
    {"none", kind_test<Kind::kNone>},
    {"boolean", kind_test<Kind::kBool>},
    {"integer", kind_test<Kind::kInteger>},
    {"float", kind_test<Kind::kFloat>},
    {"number", kind_test<Kind::kBool, Kind::kInteger, Kind::kFloat>},
    {"string", kind_test<Kind::kString>},
    {"mapping", kind_test<Kind::kDict>},
    {"sequence", kind_test<Kind::kUndefined, Kind::kString, Kind::kList, Kind::kTuple, Kind::kRange,
                           Kind::kDict>},
    {"iterable", kind_test<Kind::kUndefined, Kind::kString, Kind::kList, Kind::kTuple, Kind::kRange,
                           Kind::kDict, Kind::kView, Kind::kGenerator, Kind::kLoop>},
    {"callable",
     kind_test<Kind::kUndefined, Kind::kLoop, Kind::kMacro, Kind::kFunction, Kind::kMethod>},
    {"true", flag_test<true>},
    {"false", flag_test<false>},
    {"even", parity_test<0>},
    {"odd", parity_test<1>},
    {"divisibleby", divisible_test},
    {"sameas", sameas_test},
    {"in", comparison_test<'i', 'n'>},
    {"==", comparison_test<'=', '='>},
    {"eq", comparison_test<'=', '='>},
    {"equalto", comparison_test<'=', '='>},
    {"!=", comparison_test<'!', '='>},
    {"ne", comparison_test<'!', '='>},
    {"<", comparison_test<'<'>},
    {"lt", comparison_test<'<'>},
    {"lessthan", comparison_test<'<'>},
    {"<=", comparison_test<'<', '='>},
    {"le", comparison_test<'<', '='>},
    {">", comparison_test<'>'>},
    {"gt", comparison_test<'>'>},
    {"greaterthan", comparison_test<'>'>},
    {">=", comparison_test<'>', '='>},
    {"ge", comparison_test<'>', '='>},
});

}  // namespace

std::span<const Builtin> predicates() { return kPredicates; }

}  // namespace hearth::jinja
