#include "gateway/chat/grammar/answer_grammar.h"

#include <algorithm>

#include "common/base/bad_field.h"
#include "common/base/size_text.h"
#include "gateway/chat/grammar/call_grammar.h"
#include "gateway/chat/grammar/compiler.h"
#include "gateway/chat/grammar/schema.h"
#include "gateway/text/unicode.h"

namespace hearth {
namespace {

using format::Format;

constexpr size_t kMaxSourceBytes = size_t{1} << 20;

std::optional<Format> demanded_text(const OutputFormat& demand) {
  size_t bytes = demand.source.size();
  for (const std::string& choice : demand.choices) bytes += choice.size() + 16;
  if (bytes > kMaxSourceBytes)
    bad_input("the schema or grammar is larger than the limit of {}", size_text(kMaxSourceBytes));
  require_utf8(demand.source, "the schema or grammar");
  switch (demand.kind) {
    case OutputFormat::Kind::kJsonSchema: return format::json(enforceable_schema(demand.source));
    case OutputFormat::Kind::kRegex: return format::regex(demand.source);
    case OutputFormat::Kind::kGrammar:
      return Format{{"type", "grammar"}, {"grammar", demand.source}};
    case OutputFormat::Kind::kChoices: {
      if (demand.choices.empty()) bad_input("the list of choices is empty");
      std::vector<Format> choices(demand.choices.size());
      std::ranges::transform(demand.choices, choices.begin(), format::literal);
      return format::either(choices);
    }
    case OutputFormat::Kind::kAny: break;
  }
  return std::nullopt;
}

// What an answer may be after its reasoning. Borrows the calls.
struct AnswerBody {
  std::optional<Format> text;  // Nothing for any.
  const CallGrammar* calls = nullptr;
  bool must_call = false;
};

Format plain_body(const AnswerBody& body, const CallSyntax& syntax) {
  if (body.calls == nullptr) return body.text.value_or(format::text_without(syntax.triggers()));
  Format calls = format::sequence({format::little_space(), body.calls->calls()});
  if (body.must_call) return calls;
  if (body.text) return format::either({calls, *body.text});
  // With no tag to tell them apart, an answer that starts like an object is a call.
  if (syntax.is_bare) {
    return format::either({calls, format::sequence({format::little_space(),
                                                    format::regex(R"([^{ \n\t\r]|\{[^" \n\t\r])"),
                                                    format::text_without({})})});
  }
  Format rules;
  for (const std::string& trigger : syntax.triggers())
    rules.push_back(Format::array({trigger, body.calls->calls(syntax.trigger().size())}));
  return {{"type", "dispatch"}, {"rules", rules}, {"loop", false}};
}

Format after_reasoning(const Format& body, const TextModel& text, std::span<const TokenId> prompt) {
  if (!text.reasoning_tags || ends_with_tag(text.tokenizer, prompt, text.reasoning_tags->end))
    return body;
  const auto& [start, end] = *text.reasoning_tags;
  const Format rest = format::sequence({format::text_through(end), format::little_space()});
  if (ends_with_tag(text.tokenizer, prompt, start)) return format::sequence({rest, body});
  return format::sequence(
      {format::maybe(format::sequence({format::little_space(), format::literal(start), rest})),
       body});
}

// The prompt ends with "<|start|>assistant", and the end token closes the last message.
Format in_channels(const AnswerBody& body) {
  const auto marked = [](std::string_view text) {
    return format::literal(replace_all(text, "<|", kMarkerSign + std::string("<|")));
  };
  const Format any_text = format::text_without({std::string(1, kMarkerSign)});
  const Format message = format::sequence(
      {format::maybe(format::either({marked(" <|constrain|>json"), marked("<|constrain|>json"),
                                     marked(" <|constrain|> json"), marked(" json")})),
       marked("<|message|>")});
  std::vector<Format> asides = {marked("<|channel|>analysis<|message|>")};
  std::vector<Format> last;
  if (!body.must_call)
    last.push_back(
        format::sequence({marked("<|channel|>final"), message, body.text.value_or(any_text)}));
  if (body.calls != nullptr) {
    if (!body.text && !body.must_call) asides.push_back(marked("<|channel|>commentary<|message|>"));
    last.push_back(body.calls->call_as([&](const std::string& name, const Format& arguments) {
      const std::string recipient = " to=functions." + name;
      return format::sequence({format::either({marked("<|channel|>commentary" + recipient),
                                               marked("<|channel|>analysis" + recipient),
                                               marked(recipient + "<|channel|>commentary")}),
                               message, arguments});
    }));
  }
  return format::sequence(
      {format::repeated(format::sequence(
           {format::either(asides), any_text, marked("<|end|><|start|>assistant")})),
       format::either(last)});
}

}  // namespace

std::vector<Tool> callable_tools(std::span<const Tool> tools, const ToolChoice& choice) {
  constexpr size_t kMaxTools = 512;
  size_t bytes = 0;
  for (const Tool& tool : tools) bytes += tool.parameters.size();
  if (tools.size() > kMaxTools || bytes > kMaxSourceBytes)
    bad_field("tools", "there may be up to {} tools, with {} of schemas", kMaxTools,
              size_text(kMaxSourceBytes));
  if (choice.mode == ToolChoice::Mode::kRequired && tools.empty())
    bad_field("tool_choice", "tool_choice asks for a call, but there are no tools");
  for (const std::string& name : choice.names) {
    if (std::ranges::count(tools, name, &Tool::name) == 0)
      bad_field("tool_choice", "tool_choice names '{:.40}', which is not among the tools",
                printable(name));
  }
  std::vector<Tool> callable;
  std::ranges::copy_if(tools, std::back_inserter(callable), [&](const Tool& tool) {
    return choice.mode != ToolChoice::Mode::kNone &&
           (choice.names.empty() || std::ranges::count(choice.names, tool.name) > 0);
  });
  return callable;
}

AnswerRules make_answer_rules(const AnswerDemands& demands, const TextModel& text,
                              std::span<const TokenId> prompt) {
  const std::vector<Tool> tools = callable_tools(demands.tools, demands.choice);
  AnswerBody body{
      .text = blaming(demands.format.field, [&] { return demanded_text(demands.format); }),
      .must_call = demands.choice.mode == ToolChoice::Mode::kRequired};
  if (demands.continues && (body.text || body.must_call)) {
    bad_field("messages",
              "an answer that continues the last message can have no format and no required call");
  }
  const CallSyntax& syntax = text.call_syntax != nullptr ? *text.call_syntax : plain_call_syntax();
  // Calls that no tag announces come only at the start of an answer.
  const bool knows_calls = text.call_syntax != nullptr ? !(syntax.is_bare && demands.continues)
                                                       : text.has_channels && !demands.continues;
  if (!body.text && !body.must_call && (demands.tools.empty() || !knows_calls)) return {};

  const bool is_json = demands.format.kind == OutputFormat::Kind::kJsonSchema && !body.must_call;
  AnswerRules rules{.is_json = is_json, .is_exact = body.text && !is_json};
  if (is_json && demands.is_chat && text.answers_start_with_space)
    body.text =
        format::sequence({format::maybe(format::literal(" ")), body.text.value_or(Format())});
  std::optional<CallGrammar> calls;
  if (!tools.empty() && (knows_calls || body.must_call)) {
    body.calls = &calls.emplace(
        blaming("tools", [&] { return CallGrammar(syntax, tools, demands.choice.parallel); }));
    rules.has_calls = true;
    if (!text.has_channels)
      rules.parser.emplace(syntax, calls->signatures(), syntax.is_bare || body.text.has_value());
  }
  const bool opens_turn = demands.is_chat && !demands.continues;
  Format whole = opens_turn && text.has_channels ? in_channels(body) : plain_body(body, syntax);
  if (opens_turn && !text.has_channels) whole = after_reasoning(whole, text, prompt);
  rules.grammar = Format{{"type", "structural_tag"}, {"format", whole}}.dump();
  return rules;
}

}  // namespace hearth
