#include "common/link/acceptor.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <memory>
#include <set>
#include <system_error>
#include <utility>

#include "common/base/error.h"
#include "common/base/log.h"

namespace hearth {
namespace {

void turn_on(int socket, int level, int option) {
  const int on = 1;
  setsockopt(socket, level, option, &on, sizeof on);
}

bool is_live(const sockaddr_un& address) {
  const Descriptor probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  return connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ||
         errno == EAGAIN;
}

Peer describe_peer(const sockaddr_storage& address, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (address.ss_family == AF_UNIX ||
      getnameinfo(reinterpret_cast<const sockaddr*>(&address), size, host.data(), host.size(),
                  port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {};
  }
  constexpr std::string_view kIpv4InIpv6 = "::ffff:";
  std::string name = host.data();
  name = name.substr(0, name.find('%'));  // gRPC spells an IPv6 zone otherwise.
  if (name.starts_with(kIpv4InIpv6) && name.find('.') != std::string::npos)
    name.erase(0, kIpv4InIpv6.size());
  return {name, static_cast<uint16_t>(std::stoi(port.data()))};
}

// Returns errno, or 0.
int accept_client(int listener, const Acceptor::Handler& handler) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  Descriptor client(accept4(listener, reinterpret_cast<sockaddr*>(&address), &size,
                            SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!client.valid()) return errno == EAGAIN || errno == ECONNABORTED ? 0 : errno;
  turn_on(client.get(), IPPROTO_TCP, TCP_NODELAY);
  try {
    handler(std::move(client), describe_peer(address, size));
  } catch (const std::exception& error) {
    log::error("a connection was dropped: {}", to_error(error).what());
  }
  return 0;
}

[[noreturn]] void refuse_address(const ListenAddress& address, int error) {
  fail(ErrorCode::kUnavailable, "cannot listen on {}: {}; give another {}", address.text,
       std::generic_category().message(error), address.option);
}

}  // namespace

Acceptor::Acceptor(const ListenAddress& address, bool both_families)
    : address_(address), port_(address.port) {
  if (!address.path.empty()) {
    listen_on_path();
  } else if (both_families && (address.host == "0.0.0.0" || address.host == "::")) {
    for (const char* host : {"0.0.0.0", "::"}) listen_on_host(host, true);
  } else {
    listen_on_host(address.host, false);
  }
  if (listeners_.empty()) refuse_address(address, EADDRNOTAVAIL);
}

Acceptor::~Acceptor() { stop(); }

void Acceptor::listen_on_host(const std::string& host, bool only_own_family) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0) {
    bad_input("cannot listen on {}: {}", address_.text, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::set<std::string> seen;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    if (!seen.emplace(reinterpret_cast<const char*>(entry->ai_addr), entry->ai_addrlen).second)
      continue;
    // Both families keep the port in the same place.
    in_port_t& port = reinterpret_cast<sockaddr_in*>(entry->ai_addr)->sin_port;
    port = htons(port_);
    const int error = listen_on(*entry->ai_addr, entry->ai_addrlen, only_own_family);
    // A name may have addresses of both families, of which the machine need have only one.
    if (error == EADDRNOTAVAIL || error == EAFNOSUPPORT) continue;
    if (error != 0) refuse_address(address_, error);
    socklen_t size = entry->ai_addrlen;
    getsockname(listeners_.back().get(), entry->ai_addr, &size);
    port_ = ntohs(port);
  }
}

void Acceptor::listen_on_path() {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (address_.path.size() >= sizeof address.sun_path) refuse_address(address_, ENAMETOOLONG);
  address_.path.copy(address.sun_path, address_.path.size());
  std::error_code ignored;
  // A server that was killed leaves its socket behind.
  if (std::filesystem::is_socket(address_.path, ignored) && !is_live(address)) {
    unlink(address.sun_path);
  }
  const int error = listen_on(reinterpret_cast<const sockaddr&>(address), sizeof address, false);
  if (error != 0) refuse_address(address_, error);
}

int Acceptor::listen_on(const sockaddr& address, size_t size, bool only_own_family) {
  Descriptor listener(socket(address.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!listener.valid()) return errno;
  turn_on(listener.get(), SOL_SOCKET, SO_REUSEADDR);
  if (only_own_family) turn_on(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY);
  if (bind(listener.get(), &address, size) != 0 || listen(listener.get(), SOMAXCONN) != 0)
    return errno;
  listeners_.push_back(std::move(listener));
  return 0;
}

void Acceptor::start(Handler handler) {
  thread_ = std::jthread(
      [this, handler = std::move(handler)](const std::stop_token& stop) { run(stop, handler); });
}

void Acceptor::stop() {
  thread_ = {};
  if (!address_.path.empty() && !listeners_.empty()) unlink(address_.path.c_str());
  listeners_.clear();
}

void Acceptor::run(const std::stop_token& stop, const Handler& handler) const {
  // Shutting a listening socket down ends a poll on it.
  const std::stop_callback wake(stop, [this] { shutdown(listeners_[0].get(), SHUT_RDWR); });
  std::vector<pollfd> watched;
  watched.reserve(listeners_.size());
  for (const Descriptor& listener : listeners_) watched.push_back({listener.get(), POLLIN});
  for (int last_error = 0; !stop.stop_requested();) {
    poll(watched.data(), watched.size(), -1);
    for (const pollfd& listener : watched) {
      if (listener.revents == 0) continue;
      const int error = accept_client(listener.fd, handler);
      if (std::exchange(last_error, error) == 0 && error != 0 && !stop.stop_requested()) {
        log::warn("{} takes no connections for now: {}", address_.with_port(port_),
                  std::generic_category().message(error));
      }
      // The client is still there to be seen, so trying again at once would only spin.
      if (error != 0 && !stop.stop_requested())
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  }
}

}  // namespace hearth
