#include "common/link/listen_address.h"

#include <charconv>

#include "common/base/error.h"

namespace hearth {

ListenAddress ListenAddress::parse(std::string_view option, const std::string& text,
                                   bool allows_unix) {
  ListenAddress address{std::string(option), text};
  for (const std::string_view scheme : {"unix://", "unix:"}) {
    if (!allows_unix || !text.starts_with(scheme) || text == scheme) continue;
    address.path = text.substr(scheme.size());
    return address;
  }
  const size_t colon = text.rfind(':');
  const char* end = text.data() + text.size();
  const auto number = std::from_chars(text.data() + (colon + 1), end, address.port);
  if (colon == 0 || colon == std::string::npos || number.ec != std::errc() || number.ptr != end) {
    bad_input("{} is '{}'; give HOST:PORT, as in 127.0.0.1:50051", option, text);
  }
  const bool bracketed = text[0] == '[' && text[colon - 1] == ']';
  address.host = bracketed ? text.substr(1, colon - 2) : text.substr(0, colon);
  return address;
}

bool ListenAddress::is_local() const {
  return !path.empty() || host.starts_with("127.") || host == "::1" || host == "localhost";
}

std::string ListenAddress::with_port(int bound) const {
  return path.empty() ? fmt::format("{}:{}", text.substr(0, text.rfind(':')), bound) : text;
}

}  // namespace hearth
