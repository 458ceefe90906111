#pragma once

#include <span>
#include <vector>

#include "common/base/function_ref.h"
#include "gateway/chat/call_parser.h"
#include "gateway/chat/conversation.h"
#include "gateway/chat/grammar/format.h"

namespace hearth {

// The tools that an answer may call, as grammars. A plain value that borrows the syntax.
class CallGrammar {
 public:
  // A tool whose name or schema cannot be used is bad input.
  CallGrammar(const CallSyntax& syntax, std::span<const Tool> tools, bool parallel);

  // One call or more, less the first `skipped` bytes, which are at most the syntax's trigger.
  format::Format calls(size_t skipped = 0) const;

  // A call of any tool, as `write` lays it out.
  format::Format call_as(
      FunctionRef<format::Format(const std::string& name, const format::Format& arguments)> write)
      const;

  const ToolSignatures& signatures() const { return signatures_; }

 private:
  const CallSyntax* syntax_;
  bool parallel_;
  std::vector<std::pair<std::string, format::Format>> arguments_;  // By the tool's name.
  ToolSignatures signatures_;
};

}  // namespace hearth
