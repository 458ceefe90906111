// Statements. Expressions are in expression_parser.cc.

#include <algorithm>
#include <initializer_list>

#include "gateway/chat/jinja/expression_parser.h"

namespace hearth::jinja {
namespace {

class Parser {
 public:
  Parser(std::string_view source, size_t& line) : in_(lex(source, line), line) {}

  // Stops before the name of a tag in `ends` or, if there are none, at the end of the source.
  Block block(std::initializer_list<std::string_view> ends) {
    const Descent descent = in_.descend();
    Block result;
    while (in_.peek().type != Lexeme::Type::kEnd) {
      const Lexeme& start = in_.advance();
      Statement statement{.line = start.line};
      if (start.type == Lexeme::Type::kData) {
        statement.expressions.push_back(
            {.line = start.line, .value = Value::string(Text(start.text))});
      } else if (start.type == Lexeme::Type::kOutputStart) {
        statement.expressions.push_back(in_.tuple());
        in_.expect(Lexeme::Type::kOutputEnd, "'}}'");
      } else if (std::ranges::any_of(ends, [this](std::string_view end) { return in_.at(end); })) {
        return result;
      } else {
        tag(statement);
        in_.expect(Lexeme::Type::kTagEnd, "'%}'");
      }
      result.statements.push_back(std::move(statement));
    }
    if (ends.size() > 0) bad_input("'{}' is missing", *std::rbegin(ends));
    return result;
  }

 private:
  using Type = Statement::Type;

  void tag(Statement& statement) {
    const std::string& name = in_.expect(Lexeme::Type::kName, "a tag's name").text;
    if (name == "if") return if_tag(statement);
    if (name == "for") return for_tag(statement);
    if (name == "set") return set_tag(statement);
    if (name == "macro") return macro_tag(statement);
    if (name == "filter") {
      statement.type = Type::kFilterBlock;
      return captured(statement, in_.filter({.type = Expression::Type::kCaptured}), "endfilter");
    }
    if (name == "generation") {
      statement.type = Type::kGeneration;
      return function_body(statement, "endgeneration");
    }
    if (name == "break" || name == "continue") {
      if (!in_loop_) bad_input("'{}' is outside a loop", name);
      statement.type = name == "break" ? Type::kBreak : Type::kContinue;
      return;
    }
    const bool closes = name.starts_with("end") || name == "else" || name == "elif";
    bad_input("the tag '{}' is {}", name.substr(0, 40), closes ? "out of place" : "not supported");
  }

  // Returns the name of the tag that ended it.
  std::string_view body(Statement& statement, std::initializer_list<std::string_view> ends) {
    in_.accept(":");
    in_.expect(Lexeme::Type::kTagEnd, "'%}'");
    statement.blocks.push_back(block(ends));
    return in_.advance().text;
  }

  void function_body(Statement& statement, std::string_view end) {
    const bool outer = std::exchange(in_loop_, false);
    body(statement, {end});
    in_loop_ = outer;
  }

  void captured(Statement& statement, Expression filters, std::string_view end) {
    while (in_.accept("|")) filters = in_.filter(std::move(filters));
    statement.expressions.push_back(std::move(filters));
    body(statement, {end});
  }

  void if_tag(Statement& statement) {
    statement.type = Type::kIf;
    const bool outer = in_.set_conditional(true);
    std::string_view end = "elif";
    while (end == "elif") {
      statement.expressions.push_back(in_.tuple(false));
      end = body(statement, {"elif", "else", "endif"});
    }
    if (end == "else") body(statement, {"endif"});
    in_.set_conditional(outer);
  }

  void for_tag(Statement& statement) {
    statement.type = Type::kFor;
    statement.target = targets(false);
    in_.expect("in");
    statement.expressions.push_back(in_.tuple(false));
    if (in_.accept("if")) statement.expressions.push_back(in_.expression());
    if (in_.at("recursive")) bad_input("a 'recursive' loop is not supported");
    const bool outer = std::exchange(in_loop_, true);
    const std::string_view end = body(statement, {"else", "endfor"});
    in_loop_ = outer;
    if (end == "else") body(statement, {"endfor"});
  }

  void set_tag(Statement& statement) {
    statement.target = targets(true);
    statement.type = in_.accept("=") ? Type::kSet : Type::kSetBlock;
    if (statement.type == Type::kSet) return statement.expressions.push_back(in_.tuple());
    captured(statement, {.type = Expression::Type::kCaptured}, "endset");
  }

  void macro_tag(Statement& statement) {
    statement.type = Type::kMacro;
    statement.target = target(false);
    if (statement.target.type != Expression::Type::kVariable) bad_input("a macro needs a name");
    for (in_.expect("("); !in_.accept(")");) {
      if (!statement.parameters.empty()) in_.expect(",");
      statement.parameters.push_back(assignable_name());
      if (in_.accept("=")) {
        statement.expressions.push_back(in_.expression());
      } else if (!statement.expressions.empty()) {
        bad_input("the parameter '{}' needs a default", statement.parameters.back());
      }
    }
    function_body(statement, "endmacro");
  }

  const std::string& assignable_name() {
    for (const std::string_view word : {"true", "false", "none", "True", "False", "None"}) {
      if (in_.at(word)) bad_input("'{}' cannot be assigned to", word);
    }
    if (in_loop_ && in_.at("loop")) bad_input("'loop' cannot be assigned to");
    return in_.expect(Lexeme::Type::kName, "a name").text;
  }

  Expression target(bool with_namespace) {
    const Descent descent = in_.descend();
    if (in_.accept("(")) {
      Expression inside = targets(false);
      in_.expect(")");
      return inside;
    }
    Expression variable{.type = Expression::Type::kVariable, .line = in_.peek().line};
    variable.name = assignable_name();
    if (!with_namespace || !in_.accept(".")) return variable;
    return {.type = Expression::Type::kAttribute,
            .operands = {variable},
            .name = in_.expect(Lexeme::Type::kName, "a name").text};
  }

  Expression targets(bool with_namespace) {
    Expression first = target(with_namespace);
    if (!in_.at(",")) return first;
    Expression tuple{.type = Expression::Type::kTuple};
    tuple.operands.push_back(std::move(first));
    while (in_.accept(",") && !in_.at(")")) tuple.operands.push_back(target(with_namespace));
    return tuple;
  }

  ExpressionParser in_;
  bool in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source, size_t& line) { return Parser(source, line).block({}); }

}  // namespace hearth::jinja
