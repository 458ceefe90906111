#include "gateway/hub/names.h"

#include <algorithm>
#include <charconv>

#include "common/base/ascii.h"
#include "common/base/error.h"

namespace hearth::hub {
namespace {

bool is_word_character(char c) { return is_alphanumeric(c) || c == '_'; }

bool is_name_character(char c) { return is_word_character(c) || c == '-' || c == '.'; }

// The hub's rule for an owner or a name. "--" is what separates them in the cache.
bool is_repo_part(std::string_view part) {
  constexpr size_t kLongest = 96;
  return !part.empty() && part.size() <= kLongest && is_word_character(part.front()) &&
         is_word_character(part.back()) && std::ranges::all_of(part, is_name_character) &&
         part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

}  // namespace

std::optional<ModelName> parse_model_name(std::string_view text) {
  if (is_gguf_name(text)) return std::nullopt;
  const size_t colon = text.find(':');
  const std::string_view repo = text.substr(0, colon);
  const size_t slash = repo.find('/');
  if (slash == std::string_view::npos) return std::nullopt;
  if (!is_repo_part(repo.substr(0, slash)) || !is_repo_part(repo.substr(slash + 1))) {
    return std::nullopt;
  }
  if (colon == std::string_view::npos) return ModelName{std::string(repo), ""};
  const std::string_view tag = text.substr(colon + 1);
  if (!is_safe_file_name(tag)) return std::nullopt;
  return ModelName{std::string(repo), std::string(tag)};
}

bool is_gguf_name(std::string_view path) { return lower_case(path).ends_with(".gguf"); }

bool is_safe_file_name(std::string_view text) {
  constexpr size_t kLongestPart = 255;
  if (printable(text) != text || text.find('\\') != std::string_view::npos) return false;
  while (true) {
    const std::string_view part = text.substr(0, text.find('/'));
    if (part.empty() || part == "." || part == ".." || part.size() > kLongestPart) return false;
    if (part.size() == text.size()) return true;
    text.remove_prefix(part.size() + 1);
  }
}

bool is_alphanumeric(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlank = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlank), text.size()));
  return text.substr(0, text.find_last_not_of(kBlank) + 1);
}

std::optional<uint64_t> parse_count(std::string_view digits) {
  uint64_t count = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, count);
  if (error != std::errc() || stop != end) return std::nullopt;
  return count;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find_first_of(separators));
    if (!part.empty()) parts.push_back(part);
    text.remove_prefix(std::min(part.size() + 1, text.size()));
  }
  return parts;
}

}  // namespace hearth::hub
