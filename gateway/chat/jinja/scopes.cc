// Jinja decides at compile time which scope a name belongs to. It shows in one case: a name that a
// scope sets before any other use is undefined until then, also for the loops and macros inside,
// even if the caller passed a value of that name.

#include <set>

#include "gateway/chat/jinja/syntax.h"

namespace hearth::jinja {
namespace {

class ScopeNames {
 public:
  ScopeNames(const ScopeNames* parent, bool in_macro, size_t& line)
      : parent_(parent), in_macro_(in_macro), line_(line) {}

  void resolve(Block& block) {
    note_names(block, &block.hidden);
    resolve_inner_scopes(block);
  }

 private:
  using Type = Statement::Type;

  bool knows(std::string_view name) const {
    return names_.contains(name) || (parent_ != nullptr && parent_->knows(name));
  }

  void read(const Expression& expression) {
    for (const Expression& operand : expression.operands) read(operand);
    if (expression.type != Expression::Type::kVariable) return;
    const std::string& name = expression.name;
    const bool of_macro = name == "varargs" || name == "kwargs" || name == "caller";
    if ((name == "self" || (in_macro_ && of_macro)) && !knows(name)) {
      line_ = expression.line;
      bad_input("'{}' is not supported", name);
    }
    names_.insert(name);
  }

  // `hidden` is null where the assignment is not certain to happen.
  void write(const Expression& target, std::vector<std::string>* hidden) {
    if (target.type == Expression::Type::kAttribute) return read(target);
    for (const Expression& part : target.operands) write(part, hidden);
    if (target.type != Expression::Type::kVariable) return;
    if (hidden != nullptr && !knows(target.name)) hidden->push_back(target.name);
    names_.insert(target.name);
  }

  void note_names(const Block& block, std::vector<std::string>* hidden) {
    for (const Statement& statement : block.statements) {
      if (statement.type == Type::kFor) {
        read(statement.expressions[0]);
        continue;
      }
      if (statement.type != Type::kMacro && statement.type != Type::kSetBlock) {
        for (const Expression& expression : statement.expressions) read(expression);
      }
      write(statement.target, hidden);
      if (statement.type != Type::kIf) continue;
      for (const Block& branch : statement.blocks) note_names(branch, nullptr);
    }
  }

  void resolve_inner_scopes(Block& block) const {
    for (Statement& statement : block.statements) {
      for (Block& inner : statement.blocks) {
        if (statement.type == Type::kIf) {
          resolve_inner_scopes(inner);
          continue;
        }
        ScopeNames scope(this, in_macro_ || statement.type == Type::kMacro, line_);
        scope.names_.insert(statement.parameters.begin(), statement.parameters.end());
        if (statement.type == Type::kMacro) {
          for (const Expression& fallback : statement.expressions) scope.read(fallback);
        } else if (statement.type == Type::kFor && &inner == statement.blocks.data()) {
          scope.write(statement.target, nullptr);
          scope.names_.insert("loop");
        }
        scope.resolve(inner);
      }
    }
  }

  const ScopeNames* parent_;
  bool in_macro_;
  size_t& line_;
  std::set<std::string_view> names_;
};

}  // namespace

void resolve_scopes(Block& root, size_t& line) { ScopeNames(nullptr, false, line).resolve(root); }

}  // namespace hearth::jinja
