#pragma once

#include <vector>

#include "common/base/json_field.h"
#include "gateway/chat/grammar/answer_grammar.h"

// Tools and output formats in OpenAI's requests. Chat completions put a function's members in an
// object of their own, and responses do not; either form is taken in both.
namespace hearth::http {

std::vector<Tool> read_tools(const JsonField& body);

// With `parallel_tool_calls`.
ToolChoice read_tool_choice(const JsonField& body);

// An object such as `response_format`.
OutputFormat read_format_object(const JsonField& format);

// That, or one of the keys that llama.cpp and vLLM have for the same.
OutputFormat read_output_format(const JsonField& body);

}  // namespace hearth::http
