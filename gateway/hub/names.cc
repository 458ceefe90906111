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

// What follows the hub's host. Nothing if `text` does not start with that.
std::optional<std::string_view> past_host(std::string_view text) {
  const auto skip = [&](std::string_view start) {
    const bool has = lower_case(text).starts_with(start);
    text.remove_prefix(has ? start.size() : 0);
    return has;
  };
  if (skip("hf://")) return text;
  if (!skip("https://")) skip("http://");
  skip("www.");
  return skip("hf.co/") || skip("huggingface.co/") ? std::optional(text) : std::nullopt;
}

// As a browser shows it: OWNER/NAME, then perhaps /tree/main/FOLDER or /blob/main/FILE, and a
// query.
std::optional<ModelName> parse_address(std::string_view address) {
  constexpr std::string_view kShown = "show_file_info=";
  const std::vector<std::string_view> parts =
      split(address.substr(0, address.find_first_of("?#")), "/");
  if (parts.size() < 2) return std::nullopt;
  std::optional<ModelName> name = parse_model_name(fmt::format("{}/{}", parts[0], parts[1]));
  if (!name) return std::nullopt;
  std::string path;
  if (parts.size() > 2) {
    if (parts[2] != "tree" && parts[2] != "blob" && parts[2] != "resolve") return std::nullopt;
    if (parts.size() > 3 && parts[3] != "main")
      bad_input("that address is of the revision '{:.60}'; Hearth downloads only main",
                printable(parts[3]));
    for (size_t i = 4; i < parts.size(); ++i) path.append(i > 4 ? "/" : "").append(parts[i]);
  }
  if (const size_t at = address.find(kShown); at != std::string_view::npos) {
    const std::string_view rest = address.substr(at + kShown.size());
    path = rest.substr(0, rest.find_first_of("&#"));
  }
  path = without_percent_escapes(path);
  if (!path.empty() && !is_safe_file_name(path)) return std::nullopt;
  if (is_gguf_name(path)) name->tag = path.substr(0, path.rfind('.'));
  if (parts.size() > 4 && parts[2] == "tree" && name->tag.empty()) name->tag = path;
  return name;
}

}  // namespace

std::optional<ModelName> parse_model_name(std::string_view text) {
  if (const std::optional<std::string_view> address = past_host(text))
    return parse_address(*address);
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
