#include "gateway/engine/limits.h"

#include "common/base/bad_field.h"
#include "common/kernels/layout.h"

namespace hearth {

size_t EngineLimits::kv_pages() const {
  return kv_tokens > 0 ? pages_for(kv_tokens) : sequences * pages_for(context);
}

size_t pages_for(size_t tokens) { return ceil_div(tokens, kPageTokens); }

void check_token(const char* what, int32_t token, const EngineLimits& limits) {
  if (token >= 0 && static_cast<size_t>(token) < limits.vocabulary) return;
  bad_input("{} {} is out of range: the vocabulary has {}", what, token, limits.vocabulary);
}

// Frameworks match the cause and the first words, and then trim the conversation.
void refuse_long_prompt(std::string_view tokens, const EngineLimits& limits) {
  throw BadField(
      "prompt",
      fmt::format("This model's maximum context length is {} tokens. The prompt has {} "
                  "tokens, which leaves no room for an answer; shorten it or raise --ctx",
                  limits.context, tokens),
      "context_length_exceeded");
}

void check_prompt(std::span<const int32_t> prompt, const EngineLimits& limits) {
  if (prompt.empty()) bad_input("the prompt is empty");
  if (prompt.size() >= limits.context) refuse_long_prompt(std::to_string(prompt.size()), limits);
  for (const int32_t token : prompt) check_token("token id", token, limits);
}

}  // namespace hearth
