#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace hearth {

class ChatFormat;

// How a family of models writes its tool calls, from which both the parser and the grammar are
// made. In the patterns, $N is the tool's name, $A its arguments, $I an id or a number that is
// ignored, $K a parameter's key and $V its value. The views are of literals.
struct CallSyntax {
  enum class Arguments {
    kJson,
    kGemma,   // Like JSON, with bare keys and raw strings.
    kTagged,  // Each as `parameter` says. A string is raw, so its type comes from the schema.
  };

  std::string_view name;
  std::string_view open;  // Before the first call.
  std::string_view call;
  std::string_view separator;
  std::string_view close;  // After the last.
  Arguments arguments = Arguments::kJson;
  std::string_view parameter;
  // The answer is one call and nothing else, which no tag announces.
  bool is_bare = false;
  // For a template that writes no calls: what it tells the model to start one with.
  std::string_view hint;
  // What its models may write in place of the first tag of `open`.
  std::string_view other_trigger;

  std::string_view before_arguments() const { return call.substr(0, call.find("$A")); }
  std::string_view after_arguments() const { return call.substr(call.find("$A") + 2); }
  std::string_view before_value() const { return parameter.substr(0, parameter.find("$V")); }
  std::string_view after_value() const { return parameter.substr(parameter.find("$V") + 2); }
  // The tag that ends a value.
  std::string_view value_end() const;
  // The text that starts the calls, up to the end of its first tag.
  std::string trigger() const;
  std::vector<std::string> triggers() const;  // With the other one.
  // Whether one of its patterns holds this token.
  bool uses(std::string_view token) const;
};

// Whether `c` may be in a tool's name.
bool is_name_character(char c);

std::span<const CallSyntax> call_syntaxes();

// For a model that has none, when a call is required.
const CallSyntax& plain_call_syntax();

// The one that reads the calls which this template writes. Null if there is none.
const CallSyntax* find_call_syntax(const ChatFormat& chat);

}  // namespace hearth
