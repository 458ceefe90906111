#include "gateway/api/access.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <sstream>

#include "common/base/ascii.h"
#include "common/base/digest.h"
#include "common/base/error.h"
#include "common/base/pem.h"
#include "gateway/text/text_file.h"
#include "gateway/text/unicode.h"

namespace hearth {
namespace {

constexpr const char* kKeyVariable = "HEARTH_API_KEY";

std::string digest_of(std::string_view key) { return Digest().add(key).finish(); }

bool is_variable_name(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.' || c == '$' || c == ':';
  });
}

// Base64 may end in equals signs, but a name in capitals with nothing after its sign is a setting.
bool is_assignment(std::string_view line) {
  const size_t sign = line.find('=');
  if (sign == std::string_view::npos) return false;
  std::string_view name = trim_right(line.substr(0, sign));
  name.remove_prefix(name.rfind(' ') + 1);  // Shells put "export" or "set" before it.
  const bool has_value = line.find_first_not_of('=', sign) != std::string_view::npos;
  const bool in_capitals = std::ranges::none_of(name, [](char c) { return c >= 'a' && c <= 'z'; });
  return is_variable_name(name) &&
         (has_value || (in_capitals && name.find('_') != std::string_view::npos));
}

// Why a line is probably more than a key, or empty. Taken as it is, it would lock its owner out.
std::string_view doubt_about(std::string_view line) {
  constexpr std::string_view kQuotes = "\"'`";
  if (is_assignment(line)) return "is written as NAME=KEY";
  if (line.starts_with('{') || line.starts_with('[')) return "starts like JSON";
  if (kQuotes.find(line.front()) != std::string_view::npos ||
      kQuotes.find(line.back()) != std::string_view::npos) {
    return "is in quotes";
  }
  if (line.find(',') != std::string_view::npos) return "has a comma";
  if (std::ranges::any_of(line, [](char c) { return c <= ' ' || c > '~'; })) {
    return "has a space or a character beyond ASCII";
  }
  return {};
}

// Errors never quote a key.
void add_keys(std::string_view text, std::string_view source, std::vector<std::string>& digests) {
  require_utf8(text, source);
  const size_t before = digests.size();
  std::istringstream lines(replace_all(replace_all(text, "\r\n", "\n"), "\r", "\n"));
  size_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    const std::string_view key = trim_right(trim_left(line));
    if (key.empty() || key.starts_with('#')) continue;
    if (const std::string_view doubt = doubt_about(key); !doubt.empty()) {
      bad_input("{}: line {} {}; give the key alone, one to a line", source, number, doubt);
    }
    digests.push_back(digest_of(key));
  }
  if (digests.size() == before) bad_input("{} holds no API key", source);
}

}  // namespace

ApiKeys ApiKeys::read(const std::optional<std::filesystem::path>& file) {
  ApiKeys keys;
  if (file) add_keys(read_text_file(*file), file->string(), keys.digests_);
  if (const char* key = std::getenv(kKeyVariable)) add_keys(key, kKeyVariable, keys.digests_);
  unsetenv(kKeyVariable);
  return keys;
}

std::optional<size_t> ApiKeys::identify(std::string_view authorization) const {
  constexpr std::string_view kScheme = "bearer ";
  if (empty()) return 0;
  const size_t start = authorization.find_first_not_of(' ', kScheme.size());
  if (lower_case(authorization.substr(0, kScheme.size())) != kScheme ||
      start == std::string_view::npos) {
    return std::nullopt;
  }
  const auto found = std::ranges::find(digests_, digest_of(authorization.substr(start)));
  if (found == digests_.end()) return std::nullopt;
  return found - digests_.begin();
}

AllowedOrigins::AllowedOrigins(const std::vector<std::string>& origins) {
  for (const std::string& given : origins) {
    std::string origin = lower_case(trim_right(trim_left(printable(given))));
    if (origin.ends_with('/')) origin.pop_back();
    const size_t mark = origin.find("://");
    const std::string host = mark == std::string::npos ? "" : origin.substr(mark + 3);
    if (origin != "*" && (mark == 0 || host.empty() ||
                          (host != "*" && host.find_first_of("/*?#@, ") != std::string::npos))) {
      bad_input(
          "--allow-origin is '{}'; give one origin with no path, such as http://localhost:3000, or "
          "SCHEME://* or *",
          printable(given));
    }
    if (origin.ends_with(origin.starts_with("https:") ? ":443" : ":80"))
      origin.erase(origin.rfind(':'));
    origins_.push_back(std::move(origin));
  }
}

bool AllowedOrigins::allows(std::string_view origin) const {
  const std::string name = lower_case(origin);
  return std::ranges::any_of(origins_, [&](std::string_view allowed) {
    return allowed.ends_with('*') ? name.starts_with(allowed.substr(0, allowed.size() - 1))
                                  : name == allowed;
  });
}

TlsIdentity TlsIdentity::read(const std::filesystem::path& chain_file,
                              const std::filesystem::path& key_file) {
  TlsIdentity identity{read_text_file(chain_file), read_text_file(key_file)};
  check_key_pair(identity.chain, chain_file, identity.key, key_file);
  return identity;
}

}  // namespace hearth
