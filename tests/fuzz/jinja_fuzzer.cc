// Parses a template and renders it. What follows a zero byte is JSON with more variables.

#include <cstdint>

#include "gateway/chat/jinja/json.h"
#include "gateway/chat/jinja/template.h"
#include "gateway/text/unicode.h"
#include "tests/fuzz/harness.h"

namespace hearth::jinja {
namespace {

constexpr size_t kSteps = 20000;  // Endless loops would otherwise take most of the time.

constexpr std::string_view kVariables = R"({
  "messages": [{"role": "system", "content": " Be <s> brief.\n"},
               {"role": "user", "content": "Grüße, ΟΔΟΣ 😀"},
               {"role": "assistant", "content": "<think>a</think>b", "tool_calls": [
                 {"id": "123456789", "function": {"name": "f", "arguments": {"x": [1.5, null]}}}]},
               {"role": "tool", "content": "7", "tool_call_id": "123456789"}],
  "tools": [{"type": "function", "function": {"name": "f", "description": "d", "parameters":
             {"type": "object", "properties": {"x": {"type": "string"}}, "required": ["x"]}}}],
  "add_generation_prompt": true, "bos_token": "<s>", "eos_token": "</s>"})";

// The tokenizer relies on these.
bool is_sound(const Text& text) {
  int64_t previous_end = -1;
  for (const Text::Range& range : text.input_ranges()) {
    if (range.begin <= previous_end || range.end <= range.begin) return false;
    previous_end = range.end;
  }
  return previous_end <= std::ssize(text.view()) && !find_invalid_utf8(text.view());
}

void render_input(std::string_view input) {
  static const Value usual = read_json(kVariables, "the variables");
  const size_t zero = input.find('\0');
  const Template parsed(input.substr(0, zero));
  Members variables = usual.members();
  if (zero != std::string_view::npos) {
    const Value more = read_json(input.substr(zero + 1), "the input");
    variables.insert(variables.begin(), more.members().begin(), more.members().end());
  }
  require_property(is_sound(parsed.render(variables, Budget(kSteps))), "the text is sound");
}

}  // namespace
}  // namespace hearth::jinja

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return hearth::try_input(data, size, [](std::string_view input, const std::filesystem::path&) {
    hearth::jinja::render_input(input);
  });
}
