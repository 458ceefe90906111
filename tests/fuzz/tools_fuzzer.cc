// Makes grammars of a schema, and reads an answer by each syntax of calls. A zero byte parts the
// two.

#include <cstdint>

#include "common/base/json_field.h"
#include "gateway/chat/grammar/call_grammar.h"
#include "gateway/chat/grammar/schema.h"
#include "tests/fuzz/harness.h"

namespace hearth {
namespace {

void check_sources(const JsonField& field) {
  if (field.is_list()) field.for_each_item([](const JsonField& item) { check_sources(item); });
  if (!field.is_object()) return;
  require_property(Json::parse(field.source()) == field.json(),
                   "an object's source is that object");
  field.for_each_member(
      [](const std::string& /*key*/, const JsonField& member) { check_sources(member); });
}

std::string read_calls(CallParser parser, std::string_view answer, size_t piece) {
  AnswerParts parts;
  for (size_t at = 0; at < answer.size(); at += piece)
    parts += parser.push(answer.substr(at, piece));
  parts += parser.finish();
  for (const CallPiece& call : parts.calls) parts.text += '\0' + call.name + '\0' + call.arguments;
  return parts.text;
}

void read_input(std::string_view input) {
  const std::string schema(input.substr(0, input.find('\0')));
  const std::string_view answer = input.substr(std::min(schema.size() + 1, input.size()));
  check_sources(JsonField::of_request(schema));
  const std::vector<Tool> tools = {Tool::of("f", std::nullopt, schema, false)};
  for (const CallSyntax& syntax : call_syntaxes()) {
    const CallParser parser(syntax, CallGrammar(syntax, tools, true).signatures(), syntax.is_bare);
    require_property(read_calls(parser, answer, 1) == read_calls(parser, answer, answer.size()),
                     "the calls do not depend on the cuts");
  }
  enforceable_schema(schema);
}

}  // namespace
}  // namespace hearth

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return hearth::try_input(data, size, [](std::string_view input, const std::filesystem::path&) {
    hearth::read_input(input);
  });
}
