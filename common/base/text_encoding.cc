#include "common/base/text_encoding.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>

#include <iconv.h>

#include "common/base/error.h"
#include "common/base/file.h"
#include "common/base/utf8.h"

namespace hearth {
namespace {

// iconv takes the byte order from the mark, and drops it.
const char* marked_encoding(std::string_view bytes) {
  using std::string_view_literals::operator""sv;
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF") ? "UTF-16" : nullptr;
}

std::string convert_to_utf8(std::string bytes, const char* encoding, std::string_view name) {
  iconv_t opened = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(opened) == -1) {
    fail_errno(ErrorCode::kBadInput, fmt::format("cannot convert {} from {}", name, encoding));
  }
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string text(bytes.size() / 2 * 3, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  if (iconv(converter.get(), &in, &unread, &out, &room) == SIZE_MAX) {
    bad_input("{} is not valid {} text: it goes wrong at byte {}; save it as UTF-8", name, encoding,
              bytes.size() - unread);
  }
  text.resize(text.size() - room);
  return text;
}

}  // namespace

std::optional<size_t> find_invalid_utf8(std::string_view text) {
  for (size_t offset = 0; offset < text.size();) {
    const Utf8Prefix prefix = utf8_prefix(text.substr(offset));
    if (prefix.kind != Utf8Prefix::Kind::kCharacter) return offset;
    offset += prefix.bytes;
  }
  return std::nullopt;
}

void append_utf8(char32_t character, std::string& out) {
  constexpr std::array<char32_t, 4> kLeads = {0x00, 0xC0, 0xE0, 0xF0};
  int trailing = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  out += static_cast<char>(kLeads[trailing] | character >> 6 * trailing);
  while (trailing-- > 0) out += static_cast<char>(0x80 | (character >> 6 * trailing & 0x3F));
}

void require_utf8_text(std::string_view bytes, std::string_view name) {
  const size_t offset = std::min(bytes.find('\0'), find_invalid_utf8(bytes).value_or(SIZE_MAX));
  if (offset >= bytes.size()) return;
  bad_input("{} is not valid UTF-8 text: it goes wrong at byte {}; save it as UTF-8", name, offset);
}

std::string read_as_utf8(const std::filesystem::path& path, size_t max_bytes) {
  std::string bytes = read_file(path, max_bytes);
  if (const char* encoding = marked_encoding(bytes)) {
    return convert_to_utf8(std::move(bytes), encoding, path.native());
  }
  require_utf8_text(bytes, path.native());
  if (bytes.starts_with(kUtf8Mark)) bytes.erase(0, kUtf8Mark.size());
  return bytes;
}

}  // namespace hearth
