#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "gateway/chat/jinja/syntax.h"

namespace hearth::jinja {

// One rendering of a template. It borrows the variables, and keeps `line` at what it evaluates.
// Not thread-safe.
class Renderer {
 public:
  Renderer(const Members& variables, Budget budget, size_t& line)
      : variables_(variables), runtime_{budget}, line_(line) {}

  Text render(const Block& root);

 private:
  enum class Flow { kNext, kBreak, kContinue };

  // Lives on the stack. Values refer to it by a number, since they may outlive it.
  class Scope {
   public:
    Scope(Renderer& renderer, const Scope* outer, const Block* block);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

    const Scope* parent;
    std::map<std::string_view, Value> variables;
    std::vector<int64_t> handles;  // Of the macros and the loop that end with it.

   private:
    Renderer& renderer_;
  };

  struct Macro {
    const Statement* definition;
    const Scope* scope;
  };

  // As in Jinja, its condition is tested only as far ahead as the body asks.
  struct Loop {
    const Statement& statement;
    const Scope& scope;
    Value source;
    size_t tested = 0;
    Items accepted;
    size_t index = 0;
    bool testing = false;
  };

  // In statements.cc.
  Flow run(const Block& block, Scope& scope, Text& out);
  Flow run(const Statement& statement, Scope& scope, Text& out);
  Flow run_loop(const Statement& statement, Scope& scope, Text& out);
  Flow run_captured(const Statement& statement, Scope& scope, Text& out);
  void assign(const Expression& target, const Value& value, Scope& scope);
  bool reach(Loop& loop, size_t index);
  Loop& loop_of(const Value& handle);
  Value loop_attribute(Loop& loop, std::string_view name);
  Value call_macro(const Value& handle, Call call);

  // In expressions.cc.
  Value evaluate(const Expression& expression, const Scope& scope);
  Value compute(const Expression& expression, const Scope& scope);
  Value combine(const Expression& expression, Items operands);
  Value look_up(std::string_view name, const Scope& scope);
  Value attribute(const Value& value, std::string_view name);
  Value evaluate_call(const Expression& expression, const Scope& scope);
  Value evaluate_comparison(const Expression& expression, const Scope& scope);
  Call arguments(const Expression& expression, Value subject, const Scope& scope);

  Budget& budget() { return runtime_.budget; }

  const Members& variables_;
  Runtime runtime_;
  size_t& line_;
  int64_t last_handle_ = 0;
  std::map<int64_t, Macro> macros_;
  std::map<int64_t, Loop*> loops_;
  Value captured_;
};

}  // namespace hearth::jinja
