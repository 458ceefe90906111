#include "gateway/chat/jinja/access.h"
#include "gateway/chat/jinja/operators.h"
#include "gateway/chat/jinja/printing.h"
#include "gateway/chat/jinja/renderer.h"

namespace hearth::jinja {

Value Renderer::evaluate(const Expression& expression, const Scope& scope) {
  const Descent descent(runtime_.depth, kMaxRenderDepth);
  const size_t outer_line = std::exchange(line_, expression.line);
  budget().copy(expression.name.size());
  Value value = compute(expression, scope);
  line_ = outer_line;
  return value;
}

Value Renderer::compute(const Expression& expression, const Scope& scope) {
  using Type = Expression::Type;
  const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
  switch (expression.type) {
    case Type::kLiteral: return expression.value;
    case Type::kVariable: return look_up(expression.name, scope);
    case Type::kCaptured: return captured_;
    case Type::kCall: return evaluate_call(expression, scope);
    case Type::kBuiltin:
      return (expression.builtin == nullptr ? filter_named(expression.name) : *expression.builtin)(
          arguments(expression, operand(0), scope));
    case Type::kComparison: return evaluate_comparison(expression, scope);
    case Type::kChoice: return operand(operand(0).is_true() ? 1 : 2);
    case Type::kAnd:
    case Type::kOr: {
      const Value left = operand(0);
      return left.is_true() == (expression.type == Type::kOr) ? left : operand(1);
    }
    default: {
      Items operands;
      operands.reserve(expression.operands.size());
      for (size_t i = 0; i < expression.operands.size(); ++i) operands.push_back(operand(i));
      return combine(expression, std::move(operands));
    }
  }
}

// The expressions that need all of their operands.
Value Renderer::combine(const Expression& expression, Items operands) {
  using Type = Expression::Type;
  switch (expression.type) {
    case Type::kList: return Value::sequence(Kind::kList, std::move(operands), budget());
    case Type::kTuple: return Value::sequence(Kind::kTuple, std::move(operands), budget());
    case Type::kDict: {
      Members members;
      for (size_t i = 0; i < operands.size(); i += 2) {
        set_member(members, operands[i], operands[i + 1], budget());
      }
      return Value::dict(std::move(members), budget());
    }
    case Type::kAttribute: return attribute(operands[0], expression.name);
    case Type::kItem:
      if (operands[0].is(Kind::kLoop)) return attribute(operands[0], operands[1].text().view());
      return get_item(operands[0], operands[1], runtime_);
    case Type::kSlice:
      return get_slice(operands[0], operands[1], operands[2], operands[3], budget());
    case Type::kNot: return Value::boolean(!operands[0].is_true());
    case Type::kSign:
      if (!operands[0].is_number()) operands[0].mismatch("a number");
      return calculate("*", operands[0], Value::integer(expression.name == "-" ? -1 : 1), budget());
    case Type::kConcatenation: {
      Text text = to_str(operands[0], budget());
      append_str(operands[1], text, budget());
      return Value::string(std::move(text), budget());
    }
    default: return calculate(expression.name, operands[0], operands[1], budget());
  }
}

Value Renderer::look_up(std::string_view name, const Scope& scope) {
  for (const Scope* level = &scope; level != nullptr; level = level->parent) {
    const auto found = level->variables.find(name);
    if (found != level->variables.end()) return found->second;
    budget().spend(1);
  }
  if (const Value* given = find_member(variables_, name, budget())) return *given;
  const Builtin* function = find_builtin(functions(), name);
  if (function == nullptr) return Value::undefined(name);
  return Value::handle(Kind::kFunction, function - functions().data());
}

Value Renderer::attribute(const Value& value, std::string_view name) {
  if (value.is(Kind::kLoop)) return loop_attribute(loop_of(value), name);
  return get_attribute(value, name, runtime_);
}

Call Renderer::arguments(const Expression& expression, Value subject, const Scope& scope) {
  Call call{runtime_, std::move(subject)};
  const size_t first_named = expression.operands.size() - expression.labels.size();
  for (size_t i = 1; i < expression.operands.size(); ++i) {
    Value argument = evaluate(expression.operands[i], scope);
    if (i < first_named) {
      call.positional.push_back(std::move(argument));
    } else {
      call.named.emplace_back(expression.labels[i - first_named], std::move(argument));
    }
  }
  return call;
}

Value Renderer::evaluate_call(const Expression& expression, const Scope& scope) {
  const Expression& source = expression.operands[0];
  const bool is_member = source.type == Expression::Type::kAttribute;
  Value callee = evaluate(is_member ? source.operands[0] : source, scope);
  if (is_member) {
    if (const Builtin* method = find_builtin(methods_of(callee.kind()), source.name)) {
      return (*method)(arguments(expression, callee, scope));
    }
    if (callee.is(Kind::kLoop) && source.name == "cycle") {
      const Items choices = arguments(expression, {}, scope).positional;
      if (choices.empty()) bad_input("'cycle' needs an argument");
      return choices[loop_of(callee).index % choices.size()];
    }
    callee = attribute(callee, source.name);
  }
  if (callee.is(Kind::kMacro)) return call_macro(callee, arguments(expression, {}, scope));
  if (callee.is(Kind::kFunction)) return functions()[callee.id()](arguments(expression, {}, scope));
  if (callee.is(Kind::kMethod)) bad_input("this call of '{}' is not supported", source.name);
  callee.mismatch("something to call");
}

Value Renderer::evaluate_comparison(const Expression& expression, const Scope& scope) {
  Value left = evaluate(expression.operands[0], scope);
  for (size_t i = 0; i < expression.labels.size(); ++i) {
    Value right = evaluate(expression.operands[i + 1], scope);
    if (!compare(expression.labels[i].text().view(), left, right, budget())) {
      return Value::boolean(false);
    }
    left = std::move(right);
  }
  return Value::boolean(true);
}

}  // namespace hearth::jinja
