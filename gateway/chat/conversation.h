#pragma once

#include <optional>
#include <string>
#include <vector>

// What a chat template is given. Plain values.
namespace hearth {

// A function that the model may call.
struct Tool {
  // With the JSON that a template expects. `parameters` is a JSON schema, or empty.
  static Tool of(std::string name, const std::optional<std::string>& description,
                 std::string parameters, bool strict);

  std::string name;
  std::string parameters;  // The JSON schema of its arguments. Empty if it takes none.
  bool strict = false;     // What cannot be enforced of that is an error.
  std::string json;        // All of it, as OpenAI's chat API has it.
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // A JSON object. Empty means {}.
};

struct ChatMessage {
  std::string role;
  std::string content;
  std::string reasoning;  // What an assistant thought first.
  std::vector<ToolCall> calls;
  std::string call_id;  // Of the call whose result this is.
  std::string name;     // Of its author.
};

struct Conversation {
  std::vector<ChatMessage> messages;
  // Empty, or a JSON object with more variables, which come before those of the members below.
  std::string template_arguments;
  std::vector<Tool> tools;
  std::optional<bool> enable_thinking;
  std::string reasoning_effort;  // Empty, or a word such as "low".
  bool continues = false;  // The answer goes on with the last message, which is the assistant's.
};

}  // namespace hearth
