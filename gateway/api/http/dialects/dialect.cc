#include "gateway/api/http/dialects/dialect.h"

#include <algorithm>
#include <array>

#include "gateway/api/http/dialects/chat.h"
#include "gateway/api/http/dialects/completions.h"
#include "gateway/api/http/dialects/messages.h"
#include "gateway/api/http/dialects/openai_answer.h"
#include "gateway/api/http/dialects/responses.h"

namespace hearth::http {
namespace {

constexpr auto kDialects = std::to_array<Dialect>({
    {"/v1/chat/completions", begin_chat, write_openai_error},
    {"/v1/completions", begin_completion, write_openai_error},
    {"/v1/responses", begin_response, write_openai_error},
    {"/v1/messages", begin_message, write_anthropic_error},
    {"/v1/messages/count_tokens", count_message_tokens, write_anthropic_error},
});

}  // namespace

const Dialect* find_dialect(std::string_view path) {
  const auto* found = std::ranges::find(kDialects, path, &Dialect::path);
  return found != kDialects.end() ? found : nullptr;
}

std::string dialect_paths() {
  std::string paths;
  for (const Dialect& dialect : kDialects)
    paths.append(paths.empty() ? "" : ", ").append(dialect.path);
  return paths;
}

Reply error_reply(const Failure& failure, const RequestHead& request) {
  const Dialect* dialect = find_dialect(request.path);
  const auto write = dialect != nullptr ? dialect->write_error : write_openai_error;
  return {failure.status, write_body(write(failure)), failure.headers};
}

}  // namespace hearth::http
