#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace hearth {

// Where a server listens. A plain value.
struct ListenAddress {
  // HOST:PORT, where HOST may be a name or an IPv6 address in brackets; or, if allowed, unix:PATH.
  // Anything else is bad input that names `option`.
  static ListenAddress parse(std::string_view option, const std::string& text, bool allows_unix);

  // Only this machine can reach it.
  bool is_local() const;
  // As typed, but with the port that it got.
  std::string with_port(int bound) const;

  std::string option;
  std::string text;
  std::string path;  // Of a Unix socket, which has no host or port.
  std::string host;  // Without brackets.
  uint16_t port = 0;
};

}  // namespace hearth
