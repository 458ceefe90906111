#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gateway/chat/jinja/lexer.h"
#include "gateway/chat/jinja/syntax.h"

namespace hearth::jinja {

// Moves through lexemes, and parses the expressions among them. It keeps `line`, which must
// outlive it, at the lexeme that it looks at. Not thread-safe.
class ExpressionParser {
 public:
  ExpressionParser(std::vector<Lexeme> lexemes, size_t& line);

  const Lexeme& peek(size_t ahead = 0) const;
  const Lexeme& advance();

  // `word` is a name or a symbol.
  bool at(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const Lexeme& expect(Lexeme::Type type, std::string_view wanted);

  Descent descend() { return {depth_, kMaxNesting}; }

  // As in Jinja, an unknown filter within an `if` fails only when it is reached. Returns the
  // setting before.
  bool set_conditional(bool conditional) { return std::exchange(conditional_, conditional); }

  // Without `choice`, it leaves an `if` for the caller.
  Expression expression(bool choice = true);
  Expression tuple(bool choice = true);   // One expression, or several with commas.
  Expression filter(Expression subject);  // After the bar.

 private:
  using Type = Expression::Type;

  Expression node(Type type, std::string_view name = {}) const;
  Expression literal(Value value) const;
  Expression binary(size_t level);
  Expression negation();
  Expression comparison();
  Expression unary(bool with_filters);
  Expression primary();
  Expression bracketed();
  Expression postfix(Expression value);
  Expression subscript(Expression value);
  Expression test(Expression subject);
  Expression with_arguments(Expression call);
  [[noreturn]] void unexpected(std::string_view wanted) const;

  std::vector<Lexeme> lexemes_;
  size_t next_ = 0;
  size_t depth_ = 0;
  bool conditional_ = false;
  size_t& line_;
};

}  // namespace hearth::jinja
