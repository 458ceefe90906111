#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gateway/chat/jinja/call.h"

// A parsed template. All are plain values.
namespace hearth::jinja {

struct Expression {
  enum class Type {
    kLiteral,   // `value`
    kVariable,  // `name`
    kCaptured,  // What a set block or a filter block gives to its filters.
    kList,
    kTuple,
    kDict,       // Keys and values in turn.
    kAttribute,  // Its operand's `name`.
    kItem,
    kSlice,    // The value, start, stop and step.
    kCall,     // What is called, then arguments. `labels` name the last ones.
    kBuiltin,  // A filter or test: the same, with its subject first.
    kNot,
    kSign,  // `name` is + or -.
    kAnd,
    kOr,
    kArithmetic,  // `name` is the operator.
    kConcatenation,
    kComparison,  // `labels` are the operators between the operands.
    kChoice,      // The condition, the value if true, and the value if false.
  };
  Type type = Type::kLiteral;
  size_t line = 0;
  size_t height = 1;
  std::vector<Expression> operands;
  std::string name;
  Value value;
  Items labels;
  const Builtin* builtin = nullptr;  // Null for the unknown filter `name`.
};

struct Statement;

struct Block {
  std::vector<Statement> statements;
  std::vector<std::string> hidden;  // For a scope: names that start undefined in it.
};

struct Statement {
  enum class Type {
    kOutput,
    kIf,   // Each of `expressions` guards a block. A last block may be for `else`.
    kFor,  // The list, perhaps a condition; the body, perhaps a block for `else`.
    kSet,
    kSetBlock,     // Its expression filters the block's output.
    kFilterBlock,  // The same.
    kMacro,        // `expressions` are the defaults of the last parameters.
    kGeneration,
    kBreak,
    kContinue,
  };
  Type type = Type::kOutput;
  size_t line = 0;
  Expression target;  // What is assigned: a variable, a namespace's attribute, or a tuple of them.
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
  std::vector<std::string> parameters;
};

// After an error in these, `line` is where it happened.
Block parse(std::string_view source, size_t& line);

// Fills in each scope's `hidden`, and refuses the names that Jinja gives a meaning we lack.
void resolve_scopes(Block& root, size_t& line);

}  // namespace hearth::jinja
