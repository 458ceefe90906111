#include "common/base/error.h"

#include <cerrno>
#include <new>
#include <system_error>

#include "common/base/utf8.h"

namespace hearth {

Error::Error(ErrorCode code, std::string_view message)
    : std::runtime_error(printable(message)), code_(code) {}

void fail_errno(ErrorCode code, std::string_view action) {
  const int number = errno;
  if (number == ENOSPC || number == EDQUOT || number == ENOMEM) code = ErrorCode::kExhausted;
  std::string reason = std::generic_category().message(number);
  if (reason[0] >= 'A' && reason[0] <= 'Z') reason[0] += 'a' - 'A';
  fail(code, "{}: {}", action, reason);
}

Error to_error(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const Error*>(&exception)) return *error;
  if (dynamic_cast<const std::bad_alloc*>(&exception) != nullptr) {
    return {ErrorCode::kExhausted, "out of memory"};
  }
  return {ErrorCode::kInternal, exception.what()};
}

int exit_code(const Error& error) { return error.code() == ErrorCode::kBadInput ? 2 : 1; }

std::string printable(std::string_view text) {
  std::string line;
  while (!text.empty()) {
    const Utf8Prefix prefix = utf8_prefix(text);
    const auto lead = static_cast<unsigned char>(text[0]);
    if (prefix.kind != Utf8Prefix::Kind::kCharacter) {
      line += '?';
    } else if (lead < 0x20 || lead == 0x7F || (lead == 0xC2 && (text[1] & 0xE0) == 0x80)) {
      // The last are U+0080 to U+009F, which some terminals obey too.
      line += ' ';
    } else {
      line += text.substr(0, prefix.bytes);
    }
    text.remove_prefix(prefix.bytes);
  }
  return line;
}

}  // namespace hearth
