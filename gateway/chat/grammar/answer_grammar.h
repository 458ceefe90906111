#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gateway/chat/call_parser.h"
#include "gateway/chat/text_model.h"

// From what a request demands of its answer to a grammar. Plain values.
namespace hearth {

// What an answer's text must be.
struct OutputFormat {
  enum class Kind { kAny, kJsonSchema, kRegex, kGrammar, kChoices };

  Kind kind = Kind::kAny;
  std::string source;  // A schema, a regular expression, or a grammar in GBNF.
  std::vector<std::string> choices;
  std::string field = "response_format";  // Of the request, for errors.

  static OutputFormat any_object() { return {Kind::kJsonSchema, R"({"type": "object"})"}; }
};

struct ToolChoice {
  enum class Mode { kAuto, kNone, kRequired };

  Mode mode = Mode::kAuto;
  std::vector<std::string> names;  // Of the tools that may be called. Empty for all.
  bool parallel = true;            // An answer may have several calls.
};

struct AnswerDemands {
  OutputFormat format;
  std::vector<Tool> tools;
  ToolChoice choice;
  bool is_chat = false;
  bool continues = false;  // The prompt ends within the answer's text.
};

// How to constrain one answer, and to read it.
struct AnswerRules {
  std::string grammar;  // For GrammarCompiler. Empty if the answer is free.
  bool is_json = false;
  bool is_exact = false;  // Its text starts with no space that the turn's layout owns.
  bool has_calls = false;
  std::optional<CallParser> parser;  // For those, unless they come in channels.
};

// What cannot be met is bad input that names the field.
AnswerRules make_answer_rules(const AnswerDemands& demands, const TextModel& text,
                              std::span<const TokenId> prompt);

// The tools that the choice leaves.
std::vector<Tool> callable_tools(std::span<const Tool> tools, const ToolChoice& choice);

}  // namespace hearth
