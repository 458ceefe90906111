#include "gateway/chat/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <set>

namespace hearth::jinja {
namespace {

struct BinaryLevel {
  Expression::Type type;
  std::array<std::string_view, 4> operators;
};

// From the loosest. `not` and the comparisons come between `and` and the sums.
constexpr size_t kSumLevel = 2;
constexpr auto kBinaryLevels = std::to_array<BinaryLevel>({
    {Expression::Type::kOr, {"or"}},
    {Expression::Type::kAnd, {"and"}},
    {Expression::Type::kArithmetic, {"+", "-"}},
    {Expression::Type::kConcatenation, {"~"}},
    {Expression::Type::kArithmetic, {"*", "/", "//", "%"}},
    {Expression::Type::kArithmetic, {"**"}},
});

// The height is bounded, since a tree is walked and freed by recursion.
void add_operand(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxExpressionHeight) {
    bad_input("an expression nests deeper than {} levels", kMaxExpressionHeight);
  }
  parent.operands.push_back(std::move(operand));
}

Expression around(Expression parent, Expression operand) {
  add_operand(parent, std::move(operand));
  return parent;
}

}  // namespace

ExpressionParser::ExpressionParser(std::vector<Lexeme> lexemes, size_t& line)
    : lexemes_(std::move(lexemes)), line_(line) {
  line_ = peek().line;
}

const Lexeme& ExpressionParser::peek(size_t ahead) const {
  return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::advance() {
  const Lexeme& lexeme = peek();
  ++next_;
  line_ = peek().line;
  return lexeme;
}

bool ExpressionParser::at(std::string_view word, size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.type == Lexeme::Type::kName || lexeme.type == Lexeme::Type::kSymbol) &&
         lexeme.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!at(word)) return false;
  advance();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) unexpected(fmt::format("'{}'", word));
}

const Lexeme& ExpressionParser::expect(Lexeme::Type type, std::string_view wanted) {
  if (peek().type != type) unexpected(wanted);
  return advance();
}

void ExpressionParser::unexpected(std::string_view wanted) const {
  bad_input("{} is expected, and not '{}'", wanted, peek().text.substr(0, 40));
}

Expression ExpressionParser::node(Type type, std::string_view name) const {
  return {.type = type, .line = line_, .name = std::string(name)};
}

Expression ExpressionParser::literal(Value value) const {
  return {.line = line_, .value = std::move(value)};
}

Expression ExpressionParser::tuple(bool choice) {
  Expression first = expression(choice);
  if (!at(",")) return first;
  Expression result = around(node(Type::kTuple), std::move(first));
  while (accept(",") && !at(")") && peek().type != Lexeme::Type::kTagEnd &&
         peek().type != Lexeme::Type::kOutputEnd) {
    add_operand(result, expression(choice));
  }
  return result;
}

Expression ExpressionParser::expression(bool choice) {
  const Descent descent = descend();
  Expression value = binary(0);
  while (choice && accept("if")) {
    Expression chosen = around(node(Type::kChoice), binary(0));
    add_operand(chosen, std::move(value));
    add_operand(chosen, accept("else") ? expression() : literal(Value()));
    value = std::move(chosen);
  }
  return value;
}

Expression ExpressionParser::binary(size_t level) {
  if (level == kBinaryLevels.size()) return unary(true);
  const auto operand = [&] { return level + 1 == kSumLevel ? negation() : binary(level + 1); };
  Expression left = operand();
  while (std::ranges::any_of(kBinaryLevels[level].operators,
                             [this](std::string_view word) { return at(word); })) {
    left = around(node(kBinaryLevels[level].type, advance().text), std::move(left));
    add_operand(left, operand());
  }
  return left;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Descent descent = descend();
  return around(node(Type::kNot), negation());
}

Expression ExpressionParser::comparison() {
  const auto take_operator = [this]() -> std::string_view {
    for (const std::string_view word : {"==", "!=", "<", "<=", ">", ">=", "in"}) {
      if (accept(word)) return word;
    }
    return at("in", 1) && accept("not") && accept("in") ? "not in" : "";
  };
  Expression chain = binary(kSumLevel);
  bool started = false;
  for (std::string_view word = take_operator(); !word.empty(); word = take_operator()) {
    if (!std::exchange(started, true)) chain = around(node(Type::kComparison), std::move(chain));
    chain.labels.push_back(Value::string(Text(word)));
    add_operand(chain, binary(kSumLevel));
  }
  return chain;
}

Expression ExpressionParser::unary(bool with_filters) {
  Expression value;
  if (at("-") || at("+")) {
    const Descent descent = descend();
    value = node(Type::kSign, advance().text);
    add_operand(value, unary(false));
  } else {
    value = postfix(primary());
  }
  while (with_filters && (at("|") || at("is"))) {
    value = advance().text == "|" ? filter(std::move(value)) : test(std::move(value));
  }
  return value;
}

Expression ExpressionParser::primary() {
  if (accept("true") || accept("True")) return literal(Value::boolean(true));
  if (accept("false") || accept("False")) return literal(Value::boolean(false));
  if (accept("none") || accept("None")) return literal(Value::none());
  if (peek().type == Lexeme::Type::kName) return node(Type::kVariable, advance().text);
  if (peek().type == Lexeme::Type::kNumber) return literal(advance().number);
  if (peek().type != Lexeme::Type::kString) return bracketed();
  Text text;
  while (peek().type == Lexeme::Type::kString) text.append(advance().text);
  return literal(Value::string(std::move(text)));
}

Expression ExpressionParser::bracketed() {
  if (accept("(")) {
    Expression inside = at(")") ? node(Type::kTuple) : tuple();
    expect(")");
    return inside;
  }
  const bool is_dict = accept("{");
  if (!is_dict && !accept("[")) unexpected("a value");
  const std::string_view closing = is_dict ? "}" : "]";
  Expression result = node(is_dict ? Type::kDict : Type::kList);
  while (!accept(closing)) {
    add_operand(result, expression());
    if (is_dict) {
      expect(":");
      add_operand(result, expression());
    }
    if (!at(closing)) expect(",");
  }
  return result;
}

Expression ExpressionParser::postfix(Expression value) {
  while (true) {
    if (at("(")) {
      value = with_arguments(around(node(Type::kCall), std::move(value)));
    } else if (accept("[")) {
      value = subscript(std::move(value));
      expect("]");
    } else if (!accept(".")) {
      return value;
    } else if (peek().number.is(Kind::kInteger)) {
      value = around(around(node(Type::kItem), std::move(value)), literal(advance().number));
    } else {
      value = around(node(Type::kAttribute, expect(Lexeme::Type::kName, "a name").text),
                     std::move(value));
    }
  }
}

Expression ExpressionParser::subscript(Expression value) {
  const auto bound = [this] { return at(":") || at("]") ? literal(Value::none()) : expression(); };
  Expression result = around(node(Type::kItem), std::move(value));
  add_operand(result, at(":") ? bound() : expression());
  if (!accept(":")) return result;
  result.type = Type::kSlice;
  add_operand(result, bound());
  add_operand(result, accept(":") ? bound() : literal(Value::none()));
  return result;
}

Expression ExpressionParser::filter(Expression subject) {
  Expression call = around(node(Type::kBuiltin), std::move(subject));
  if (peek().type != Lexeme::Type::kName) unexpected("a filter");
  call.builtin = conditional_ ? find_filter(peek().text) : &filter_named(peek().text);
  call.name = advance().text;
  return at("(") ? with_arguments(std::move(call)) : std::move(call);
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = accept("not");
  Expression call = around(node(Type::kBuiltin), std::move(subject));
  if (peek().type != Lexeme::Type::kName) unexpected("a test");
  call.builtin = &test_named(peek().text);
  advance();
  const Lexeme::Type next = peek().type;
  if (at("(")) {
    call = with_arguments(std::move(call));
  } else if (next == Lexeme::Type::kString || next == Lexeme::Type::kNumber || at("[") || at("{") ||
             (next == Lexeme::Type::kName && !at("else") && !at("or") && !at("and"))) {
    add_operand(call, postfix(primary()));
  }
  return negated ? around(node(Type::kNot), std::move(call)) : std::move(call);
}

Expression ExpressionParser::with_arguments(Expression call) {
  std::set<std::string_view> names;
  for (expect("("); !accept(")");) {
    if (at("*") || at("**")) bad_input("'{}' before an argument is not supported", peek().text);
    if (!names.empty() || at("=", 1)) {
      const std::string& name = expect(Lexeme::Type::kName, "a named argument").text;
      if (!names.insert(name).second) bad_input("the argument '{}' is given twice", name);
      call.labels.push_back(Value::string(Text(name)));
      expect("=");
    }
    add_operand(call, expression());
    if (!at(")")) expect(",");
  }
  return call;
}

}  // namespace hearth::jinja
