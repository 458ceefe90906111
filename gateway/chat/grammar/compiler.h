#pragma once

#include <functional>
#include <memory>
#include <string>

#include "gateway/chat/text_model.h"
#include "gateway/engine/constraint.h"

namespace hearth {

// In a grammar, this and the name of one of gpt-oss's markers stand for that very token.
inline constexpr char kMarkerSign = '\x01';

// A grammar for one vocabulary. Immutable and thread-safe.
class CompiledGrammar {
 public:
  virtual ~CompiledGrammar() = default;
  // For one answer. It may outlive the grammar.
  virtual std::shared_ptr<Constraint> start() const = 0;
};

// Compiles grammars with xgrammar, and keeps the latest. Borrows the text model. Thread-safe.
class GrammarCompiler {
 public:
  static constexpr size_t kMaxAtOnce = 4;

  // `logits` is how many the model gives for a token.
  GrammarCompiler(const TextModel& text, size_t logits);
  ~GrammarCompiler();

  // Null if it is not in the cache. Quick. A grammar is what xgrammar calls a structural tag.
  std::shared_ptr<const CompiledGrammar> find(const std::string& grammar);

  // It may take seconds. A grammar that is wrong or too complex is bad input. Throws kCancelled
  // soon after `is_gone`, which may be empty, is true.
  std::shared_ptr<const CompiledGrammar> compile(const std::string& grammar,
                                                 const std::function<bool()>& is_gone = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hearth
