#include <algorithm>
#include <cmath>

#include "gateway/chat/jinja/operators.h"
#include "gateway/chat/jinja/printing.h"
#include "gateway/chat/jinja/strings.h"

namespace hearth::jinja {
namespace {

int64_t calculate_whole(std::string_view operation, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflows = false;
  if (operation == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (operation == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (operation == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (operation == "**") {
    // Past 64 factors, the product has overflowed or only its sign changes.
    for (int64_t i = std::min(b, 64 + b % 2); i > 0; --i) result = calculate_whole("*", result, a);
  } else if (b == -1) {
    return operation == "%" ? 0 : calculate_whole("-", 0, a);
  } else {
    const bool rounds_up = a % b != 0 && (a < 0) != (b < 0);
    return operation == "%" ? a % b + (rounds_up ? b : 0) : a / b - (rounds_up ? 1 : 0);
  }
  if (overflows) bad_input("an integer past 64 bits is not supported");
  return result;
}

double calculate_real(std::string_view operation, double a, double b) {
  if (operation == "+") return a + b;
  if (operation == "-") return a - b;
  if (operation == "*") return a * b;
  if (operation == "/") return a / b;
  if (operation == "**") {
    const double power = std::pow(a, b);
    if (!std::isfinite(power)) bad_input("{} ** {} is not a real number", a, b);
    return power;
  }
  const double rest = std::fmod(a, b);
  const bool rounds_up = rest != 0 && (rest < 0) != (b < 0);
  if (operation == "%") return rest == 0 ? std::copysign(0.0, b) : rest + (rounds_up ? b : 0);
  const double quotient = std::round((a - rest) / b) - (rounds_up ? 1 : 0);
  return quotient == 0 ? std::copysign(0.0, a / b) : quotient;
}

bool concatenates(const Value& value) {
  return value.is(Kind::kString) || value.is(Kind::kList) || value.is(Kind::kTuple);
}

Value concatenate(const Value& left, const Value& right, Budget& budget) {
  if (left.is_markup() || right.is_markup()) {
    budget.scan(left.text().size() + right.text().size());
    Text text = left.is_markup() ? left.text() : escape_html(left.text());
    text.append(right.is_markup() ? right.text() : escape_html(right.text()));
    return Value::markup(std::move(text), budget);
  }
  if (left.is(Kind::kString)) {
    Text text = left.text();
    text.append(right.text());
    return Value::string(std::move(text), budget);
  }
  Items items = left.items();
  items.insert(items.end(), right.items().begin(), right.items().end());
  return Value::sequence(left.kind(), std::move(items), budget);
}

Value repeat(const Value& value, int64_t times, Budget& budget) {
  if (!value.is_true()) return value;
  budget.spend(std::max<int64_t>(times, 0));
  if (value.is(Kind::kString)) {
    Text text;
    for (; times > 0; --times) text.append(value.text());
    return value.is_markup() ? Value::markup(std::move(text), budget)
                             : Value::string(std::move(text), budget);
  }
  Items items;
  for (; times > 0 && items.size() <= kMaxItems; --times) {
    budget.spend(value.items().size());
    items.insert(items.end(), value.items().begin(), value.items().end());
  }
  return Value::sequence(value.kind(), std::move(items), budget);
}

}  // namespace

Value calculate(std::string_view operation, const Value& left, const Value& right, Budget& budget) {
  if (left.is_number() && right.is_number()) {
    if ((operation.starts_with('/') || operation == "%") && !right.is_true()) {
      bad_input("it divides by zero");
    }
    if (left.is_whole() && right.is_whole() && operation != "/" &&
        (operation != "**" || right.whole() >= 0)) {
      return Value::integer(calculate_whole(operation, left.whole(), right.whole()));
    }
    return Value::real(calculate_real(operation, left.number(), right.number()));
  }
  if (operation == "+" && concatenates(left) && left.kind() == right.kind()) {
    return concatenate(left, right, budget);
  }
  if (operation == "*" && concatenates(left)) return repeat(left, right.whole(), budget);
  if (operation == "*" && concatenates(right)) return repeat(right, left.whole(), budget);
  if (operation == "%" && left.is(Kind::kString) && !left.is_markup()) {
    return format_percent(left.text(), right.is(Kind::kTuple) ? right.items() : Items{right},
                          budget);
  }
  if (left.is(Kind::kUndefined)) left.mismatch("a value");
  if (right.is(Kind::kUndefined)) right.mismatch("a value");
  bad_input("'{}' does not take {} and {}", operation, left.type_name(), right.type_name());
}

}  // namespace hearth::jinja
