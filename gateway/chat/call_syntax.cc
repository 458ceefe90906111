#include "gateway/chat/call_syntax.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "common/base/json.h"
#include "gateway/chat/call_parser.h"
#include "gateway/chat/chat_format.h"
#include "gateway/text/unicode.h"

namespace hearth {
namespace {

constexpr auto kTagged = CallSyntax::Arguments::kTagged;
constexpr std::string_view kNamedObject = R"({"name": "$N", "arguments": $A})";

// gpt-oss is not here, since its calls are messages; see channels.h.
constexpr auto kSyntaxes = std::to_array<CallSyntax>({
    {.name = "Hermes",
     .call = "<tool_call>\n{\"name\": \"$N\", \"arguments\": $A}\n</tool_call>",
     .separator = "\n",
     .hint = "<tool_call>"},
    {.name = "Qwen3.5",
     .call = "<tool_call>\n<function=$N>\n$A</function>\n</tool_call>",
     .separator = "\n",
     .arguments = kTagged,
     .parameter = "<parameter=$K>\n$V\n</parameter>\n"},
    {.name = "Gemma 4",
     .call = "<|tool_call>call:$N$A<tool_call|>",
     .arguments = CallSyntax::Arguments::kGemma},
    {.name = "GLM-4.5",
     .call = "<tool_call>$N\n$A</tool_call>",
     .separator = "\n",
     .arguments = kTagged,
     .parameter = "<arg_key>$K</arg_key>\n<arg_value>$V</arg_value>\n"},
    {.name = "GLM-4.7",
     .call = "<tool_call>$N$A</tool_call>",
     .arguments = kTagged,
     .parameter = "<arg_key>$K</arg_key><arg_value>$V</arg_value>"},
    {.name = "Llama 3", .call = R"({"name": "$N", "parameters": $A})", .is_bare = true},
    {.name = "Mistral", .call = "[TOOL_CALLS]$N[ARGS]$A"},
    {.name = "Mistral Small 3.2", .call = "[TOOL_CALLS]$N[CALL_ID]$I[ARGS]$A"},
    {.name = "Mistral Nemo",
     .open = "[TOOL_CALLS][",
     .call = R"({"name": "$N", "arguments": $A, "id": "$I"})",
     .separator = ", ",
     .close = "]"},
    {.name = "Granite 3",
     .open = "<|tool_call|>[",
     .call = kNamedObject,
     .separator = ", ",
     .close = "]",
     .hint = "<|tool_call|>",
     .other_trigger = "<tool_call>"},
    // The rest are met in models that were tuned from those families, or distilled into them.
    {.name = "Apriel",
     .open = "<tool_calls>[",
     .call = kNamedObject,
     .separator = ", ",
     .close = "]</tool_calls>"},
    {.name = "Apertus",
     .open = "<|tools_prefix|>[",
     .call = R"({"$N": $A})",
     .separator = ", ",
     .close = "]<|tools_suffix|>"},
    {.name = "Command R",
     .open = "<|START_ACTION|>[\n",
     .call = R"(    {"tool_call_id": "$I", "tool_name": "$N", "parameters": $A})",
     .separator = ",\n",
     .close = "\n]<|END_ACTION|>"},
    {.name = "DeepSeek R1",
     .open = "<｜tool▁calls▁begin｜>",
     .call = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$N\n```json\n$A\n```<｜tool▁call▁end｜>",
     .separator = "\n",
     .close = "<｜tool▁calls▁end｜>"},
    {.name = "DeepSeek V3.1",
     .open = "<｜tool▁calls▁begin｜>",
     .call = "<｜tool▁call▁begin｜>$N<｜tool▁sep｜>$A<｜tool▁call▁end｜>",
     .close = "<｜tool▁calls▁end｜>"},
    {.name = "Functionary", .call = "<function=$N>$A</function>"},
    {.name = "MiniMax M1",
     .open = "<tool_calls>\n",
     .call = kNamedObject,
     .separator = "\n",
     .close = "\n</tool_calls>"},
    {.name = "MiniMax M2",
     .open = "<minimax:tool_call>\n",
     .call = "<invoke name=\"$N\">\n$A</invoke>\n",
     .close = "</minimax:tool_call>",
     .arguments = kTagged,
     .parameter = "<parameter name=\"$K\">$V</parameter>\n"},
    {.name = "Nemotron",
     .open = "<TOOLCALL>[",
     .call = kNamedObject,
     .separator = ", ",
     .close = "]</TOOLCALL>"},
    {.name = "Seed",
     .call = "<seed:tool_call>\n<function=$N>\n$A</function>\n</seed:tool_call>",
     .separator = "\n",
     .arguments = kTagged,
     .parameter = "<parameter=$K>$V</parameter>\n"},
});

constexpr CallSyntax kPlain{.name = "plain", .call = kNamedObject, .is_bare = true};

bool reads_trial(const CallSyntax& syntax, std::string_view answer, const std::string& arguments) {
  if (syntax.is_bare) answer.remove_prefix(std::min(answer.find(syntax.trigger()), answer.size()));
  CallParser parser(syntax, {{"trial_tool", {}}}, syntax.is_bare);
  AnswerParts parts = parser.push(answer);
  parts += parser.finish();
  return !parts.calls.empty() &&
         Json::parse(parts.calls[0].arguments, nullptr, false) == Json::parse(arguments);
}

}  // namespace

std::string_view CallSyntax::value_end() const {
  const std::string_view tag = after_value().substr(after_value().find('<'));
  return tag.substr(0, tag.find('>') + 1);
}

std::string CallSyntax::trigger() const {
  const std::string start = std::string(open).append(call.substr(0, call.find('$')));
  const size_t end = start.find_first_of(">]");
  return end == std::string::npos ? start : start.substr(0, end + 1);
}

std::vector<std::string> CallSyntax::triggers() const {
  std::vector<std::string> all = {trigger()};
  if (!other_trigger.empty()) all.emplace_back(other_trigger);
  return all;
}

bool CallSyntax::uses(std::string_view token) const {
  return (arguments == Arguments::kGemma && token == "<|\"|>") ||
         std::ranges::any_of(std::array{open, call, close, parameter},
                             [&](std::string_view pattern) {
                               return pattern.find(token) != std::string_view::npos;
                             });
}

bool is_name_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
         std::string_view("_-.:/").find(c) != std::string_view::npos;
}

std::span<const CallSyntax> call_syntaxes() { return kSyntaxes; }
const CallSyntax& plain_call_syntax() { return kPlain; }

const CallSyntax* find_call_syntax(const ChatFormat& chat) {
  constexpr std::string_view kQuestion = "2718281828";
  const ToolCall call{"trial1234", "trial_tool", R"({"trial_key": "d"})"};
  Conversation trial = trial_with_tool();
  trial.messages[0].content = kQuestion;
  const std::string prompt = chat.try_text(trial);
  trial.messages.push_back({.role = "assistant", .calls = {call}});
  trial.template_arguments = R"({"add_generation_prompt": false})";
  const std::string whole = chat.try_text(trial);
  const std::string_view answer =
      std::string_view(whole).substr(std::min(whole.rfind(kQuestion), whole.size()));
  const CallSyntax* found = nullptr;
  for (const CallSyntax& syntax : kSyntaxes) {
    // The parser passes over white space, so of two that read the call, the exact one is better.
    const bool is_exact = syntax.arguments == kTagged &&
                          answer.find(replace_all(syntax.before_value(), "$K", "trial_key")) !=
                              std::string_view::npos;
    if ((found == nullptr || is_exact) && reads_trial(syntax, answer, call.arguments))
      found = &syntax;
  }
  for (const CallSyntax& syntax : kSyntaxes) {
    const bool is_hinted = !syntax.hint.empty() && prompt.find(syntax.hint) != std::string::npos;
    if (found == nullptr && is_hinted && answer.find(call.name) == std::string_view::npos)
      found = &syntax;
  }
  return found;
}

}  // namespace hearth
