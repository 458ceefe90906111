#include <algorithm>
#include <cstdlib>
#include <initializer_list>

#include "common/base/ascii.h"
#include "common/base/error.h"
#include "common/base/text_encoding.h"
#include "gateway/hub/hub.h"
#include "gateway/hub/names.h"

namespace hearth {
namespace {

// The first of these that is set and not empty.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && value[0] != '\0') return value;
  }
  return {};
}

// Replaces $NAME and ${NAME}; unset ones stay. Unit files and Dockerfiles pass these on unexpanded.
std::string expand_variables(std::string text) {
  for (size_t at = text.find('$'); at != std::string::npos; at = text.find('$', at)) {
    const bool braced = text[at + 1] == '{';
    const size_t begin = at + 1 + braced;
    size_t end = begin;
    while (hub::is_alphanumeric(text[end]) || text[end] == '_') ++end;
    const char* value = std::getenv(text.substr(begin, end - begin).c_str());
    if (value == nullptr || (braced && text[end] != '}')) {
      ++at;
    } else {
      text.replace(at, end + braced - at, value);
      at += std::string_view(value).size();
    }
  }
  return text;
}

// Empty if `text` is, or if it needs a home folder and there is none.
std::filesystem::path expand_path(const std::string& text) {
  if (text != "~" && !text.starts_with("~/")) return expand_variables(text);
  const std::string home = variable({"HOME"});
  return home.empty() ? "" : home + expand_variables(text.substr(1));
}

// The path in one of `names`, or else `parent/child`.
std::filesystem::path path_setting(std::initializer_list<const char*> names,
                                   const std::filesystem::path& parent, std::string_view child) {
  if (const std::string value = variable(names); !value.empty()) return expand_path(value);
  return parent.empty() ? parent : parent / child;
}

bool switched_on(std::initializer_list<const char*> names) {
  const std::string value = lower_case(variable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::string find_token(const std::filesystem::path& token_file) {
  constexpr size_t kMaxTokenBytes = 1 << 16;
  std::string token(hub::trim(variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})));
  if (!token.empty()) return token;
  try {
    return std::string(hub::trim(read_as_utf8(token_file, kMaxTokenBytes)));
  } catch (const Error&) {
    return {};  // Public models need none, and a refusal says that none was sent.
  }
}

}  // namespace

HubOptions HubOptions::from_environment() {
  const auto user_cache = path_setting({"XDG_CACHE_HOME"}, expand_path("~"), ".cache");
  const auto home = path_setting({"HF_HOME"}, user_cache, "huggingface");

  HubOptions options;
  if (std::string url = variable({"HF_ENDPOINT"}); !url.empty()) options.endpoint = std::move(url);
  options.cache = path_setting({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home, "hub");
  if (!switched_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) {
    options.token = find_token(path_setting({"HF_TOKEN_PATH"}, home, "token"));
  }
  options.offline = switched_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  options.ca_bundle = variable({"CURL_CA_BUNDLE", "SSL_CERT_FILE"});

  constexpr long kSecondsPerDay = 86'400;
  const long seconds = std::strtol(variable({"HF_HUB_DOWNLOAD_TIMEOUT"}).c_str(), nullptr, 10);
  if (seconds > 0) options.stall_timeout = std::chrono::seconds(std::min(seconds, kSecondsPerDay));
  return options;
}

}  // namespace hearth
