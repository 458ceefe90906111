#include <algorithm>

#include "gateway/chat/jinja/operators.h"
#include "gateway/chat/jinja/printing.h"
#include "gateway/chat/jinja/renderer.h"

namespace hearth::jinja {

Renderer::Scope::Scope(Renderer& renderer, const Scope* outer, const Block* block)
    : parent(outer), renderer_(renderer) {
  renderer.budget().spend(1);
  if (block == nullptr) return;
  for (const std::string& name : block->hidden) {
    renderer.budget().copy(name.size());
    variables.emplace(name, Value::undefined(name));
  }
}

Renderer::Scope::~Scope() {
  for (const int64_t handle : handles) {
    renderer_.macros_.erase(handle);
    renderer_.loops_.erase(handle);
  }
}

Text Renderer::render(const Block& root) {
  Scope scope(*this, nullptr, &root);
  Text out;
  run(root, scope, out);
  return out;
}

Renderer::Flow Renderer::run(const Block& block, Scope& scope, Text& out) {
  const Descent descent(runtime_.depth, kMaxRenderDepth);
  for (const Statement& statement : block.statements) {
    line_ = statement.line;
    budget().spend(1);
    if (const Flow flow = run(statement, scope, out); flow != Flow::kNext) return flow;
  }
  return Flow::kNext;
}

Renderer::Flow Renderer::run(const Statement& statement, Scope& scope, Text& out) {
  using Type = Statement::Type;
  const std::vector<Expression>& expressions = statement.expressions;
  switch (statement.type) {
    case Type::kOutput: append_str(evaluate(expressions[0], scope), out, budget()); break;
    case Type::kIf:
      for (size_t i = 0; i < statement.blocks.size(); ++i) {
        if (i == expressions.size() || evaluate(expressions[i], scope).is_true()) {
          return run(statement.blocks[i], scope, out);
        }
      }
      break;
    case Type::kFor: return run_loop(statement, scope, out);
    case Type::kSet: assign(statement.target, evaluate(expressions[0], scope), scope); break;
    case Type::kSetBlock:
    case Type::kFilterBlock: return run_captured(statement, scope, out);
    case Type::kMacro:
      scope.handles.push_back(++last_handle_);
      macros_[last_handle_] = {&statement, &scope};
      assign(statement.target, Value::handle(Kind::kMacro, last_handle_), scope);
      break;
    case Type::kGeneration: {
      Scope inner(*this, &scope, statement.blocks.data());
      return run(statement.blocks[0], inner, out);
    }
    case Type::kBreak: return Flow::kBreak;
    case Type::kContinue: return Flow::kContinue;
  }
  return Flow::kNext;
}

Renderer::Flow Renderer::run_captured(const Statement& statement, Scope& scope, Text& out) {
  Scope inner(*this, &scope, statement.blocks.data());
  Text text;
  if (const Flow flow = run(statement.blocks[0], inner, text); flow != Flow::kNext) return flow;
  captured_ = Value::string(std::move(text), budget());
  const Value result = evaluate(statement.expressions[0], inner);
  if (statement.type == Statement::Type::kSetBlock) {
    assign(statement.target, result, scope);
  } else {
    budget().copy(result.text().footprint());
    out.append(result.text());
  }
  return Flow::kNext;
}

void Renderer::assign(const Expression& target, const Value& value, Scope& scope) {
  budget().copy(target.name.size());
  if (target.type == Expression::Type::kVariable) {
    scope.variables[target.name] = value;
  } else if (target.type == Expression::Type::kAttribute) {
    const Value owner = evaluate(target.operands[0], scope);
    if (!owner.is(Kind::kNamespace)) owner.mismatch("a namespace");
    set_member(runtime_.namespaces[owner.id()], Value::string(Text(target.name), budget()), value,
               budget());
  } else {
    const Value parts = value.iterate(budget());
    if (parts.items().size() != target.operands.size()) {
      bad_input("{} values cannot be unpacked into {}", parts.items().size(),
                target.operands.size());
    }
    for (size_t i = 0; i < target.operands.size(); ++i) {
      assign(target.operands[i], parts.items()[i], scope);
    }
  }
}

Renderer::Flow Renderer::run_loop(const Statement& statement, Scope& scope, Text& out) {
  bool completed_once = false;  // Jinja also runs `else` if every pass was cut short.
  {
    Loop loop{statement, scope, evaluate(statement.expressions[0], scope).iterate(budget())};
    Scope lifetime(*this, &scope, nullptr);
    const Value handle = Value::handle(Kind::kLoop, ++last_handle_);
    lifetime.handles.push_back(handle.id());
    loops_[handle.id()] = &loop;
    for (; reach(loop, loop.index); ++loop.index) {
      Scope pass(*this, &scope, statement.blocks.data());
      assign(statement.target, loop.accepted[loop.index], pass);
      pass.variables["loop"] = handle;
      const Flow flow = run(statement.blocks[0], pass, out);
      if (flow == Flow::kBreak) break;
      completed_once = completed_once || flow == Flow::kNext;
    }
  }
  if (completed_once || statement.blocks.size() == 1) return Flow::kNext;
  Scope otherwise(*this, &scope, &statement.blocks[1]);
  return run(statement.blocks[1], otherwise, out);
}

bool Renderer::reach(Loop& loop, size_t index) {
  if (std::exchange(loop.testing, true)) bad_input("a loop's condition uses that loop");
  const Statement& statement = loop.statement;
  while (loop.accepted.size() <= index && loop.tested < loop.source.items().size()) {
    Value item = loop.source.items()[loop.tested++];
    budget().spend(1);
    if (statement.expressions.size() > 1) {
      Scope trial(*this, &loop.scope, nullptr);
      if (statement.target.type == Expression::Type::kTuple) {
        item = Value::sequence(Kind::kTuple, item.iterate(budget()).items(), budget());
      }
      assign(statement.target, item, trial);
      if (!evaluate(statement.expressions[1], trial).is_true()) continue;
    }
    loop.accepted.push_back(std::move(item));
  }
  loop.testing = false;
  return index < loop.accepted.size();
}

Renderer::Loop& Renderer::loop_of(const Value& handle) {
  const auto found = loops_.find(handle.id());
  if (found == loops_.end()) bad_input("'loop' after the end of its loop is not supported");
  return *found->second;
}

Value Renderer::loop_attribute(Loop& loop, std::string_view name) {
  const size_t index = loop.index;
  if (name == "index") return Value::integer(index + 1);
  if (name == "index0") return Value::integer(index);
  if (name == "first") return Value::boolean(index == 0);
  if (name == "last") return Value::boolean(!reach(loop, index + 1));
  if (name == "previtem" && index > 0) return loop.accepted[index - 1];
  if (name == "nextitem" && reach(loop, index + 1)) return loop.accepted[index + 1];
  if (name == "depth" || name == "depth0") return Value::integer(name == "depth" ? 1 : 0);
  if (name == "cycle" || name == "changed") return Value::handle(Kind::kMethod, 0);
  if (name != "length" && name != "revindex" && name != "revindex0") return Value::undefined(name);
  reach(loop, SIZE_MAX);
  return Value::integer(loop.accepted.size() - (name == "length" ? 0 : index) -
                        (name == "revindex0" ? 1 : 0));
}

Value Renderer::call_macro(const Value& handle, Call call) {
  const auto found = macros_.find(handle.id());
  if (found == macros_.end())
    bad_input("a macro that is called outside its scope is not supported");
  const Statement& macro = *found->second.definition;
  const std::vector<std::string_view> names(macro.parameters.begin(), macro.parameters.end());
  std::vector<Argument> given(names.size());
  call.name = macro.target.name;
  call.bind_into(names, 0, given);

  Scope scope(*this, found->second.scope, macro.blocks.data());
  for (size_t i = 0; i < names.size(); ++i) {
    budget().copy(names[i].size());
    scope.variables[names[i]] = given[i] ? *given[i] : Value::undefined(names[i]);
  }
  const size_t first_default = names.size() - macro.expressions.size();
  for (size_t i = first_default; i < names.size(); ++i) {
    if (given[i]) continue;
    scope.variables[names[i]] = evaluate(macro.expressions[i - first_default], scope);
  }
  Text out;
  run(macro.blocks[0], scope, out);
  return Value::string(std::move(out), budget());
}

}  // namespace hearth::jinja
