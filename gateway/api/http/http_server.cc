#include "gateway/api/http/http_server.h"

#include <netinet/tcp.h>
#include <sys/resource.h>

#include <charconv>
#include <list>
#include <thread>

#include "common/base/log.h"
#include "gateway/api/http/asio_transport.h"

namespace hearth {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr size_t kEncodingThreads = 2;    // For small requests, and as many for large ones.
constexpr size_t kSpareConnections = 64;  // Over the limit, to be told so.

// Raises the limit on descriptors, whose usual 1024 would leave none to restart a worker with.
size_t room_for_connections(size_t wanted) {
  const size_t others = kSpareConnections + 192;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return wanted;
  // As many again for gRPC.
  const rlimit raised{std::clamp<rlim_t>(2 * wanted + others, limit.rlim_cur, limit.rlim_max),
                      limit.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  if (limit.rlim_cur >= wanted + others) return wanted;
  const size_t room = std::max<size_t>(limit.rlim_cur, others + 1) - others;
  log::warn("HTTP takes only {} connections; for more, raise ulimit -n", room);
  return room;
}

std::set<tcp::endpoint> resolve(asio::io_context& io, const std::string& address) {
  const size_t colon = address.rfind(':');
  const char* end = address.data() + address.size();
  uint16_t port = 0;
  const auto number = std::from_chars(address.data() + (colon + 1), end, port);
  if (colon == 0 || colon == std::string::npos || number.ec != std::errc() || number.ptr != end) {
    bad_input("--http is '{}'; give HOST:PORT, as in 127.0.0.1:8080", address);
  }
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  error_code error;
  std::set<tcp::endpoint> endpoints;
  for (const auto& entry : tcp::resolver(io).resolve(host, std::to_string(port),
                                                     tcp::resolver::numeric_service, error)) {
    endpoints.insert(entry.endpoint());
  }
  if (error) bad_input("cannot listen for HTTP on {}: {}", address, error.message());
  return endpoints;
}

std::optional<asio::ssl::context> tls_context(const std::optional<TlsIdentity>& identity) {
  if (!identity) return std::nullopt;
  asio::ssl::context context(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
  SSL_CTX_set_options(context.native_handle(), SSL_OP_NO_RENEGOTIATION);
  error_code error;
  context.use_certificate_chain(asio::buffer(identity->chain), error);
  if (!error) context.use_private_key(asio::buffer(identity->key), asio::ssl::context::pem, error);
  if (error) bad_input("cannot use --tls-cert and --tls-key for HTTP: {}", error.message());
  return context;
}

void tune(int socket) {
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  // Otherwise the kernel takes megabytes for a client that does not read, and one that reads
  // slowly shows no progress until it has taken a third of them.
  const int unsent_bytes = 32 << 10;
  setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent_bytes, sizeof unsent_bytes);
}

}  // namespace

struct HttpServer::State {
  struct Listener {
    http::SocketOf<asio::basic_socket_acceptor> acceptor;
    http::Timer pause;
  };

  explicit State(Service& service)
      : tls(tls_context(service.access().tls)),
        site{.service = service,
             .on_io_thread = [this](auto task) { asio::post(io, std::move(task)); },
             .for_small_requests =
                 [this](auto task) { asio::post(small_requests, std::move(task)); },
             .for_large_requests =
                 [this](auto task) { asio::post(large_requests, std::move(task)); },
             .most_connections = room_for_connections(service.limits().connections)} {}

  error_code listen(tcp::endpoint endpoint) {
    if (port != 0) endpoint.port(port);
    Listener listener{decltype(Listener::acceptor)(io), http::Timer(io)};
    auto& acceptor = listener.acceptor;
    const int descriptor = socket(endpoint.protocol().family(), SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0) return {errno, boost::system::system_category()};
    error_code error;
    acceptor.assign(endpoint.protocol(), descriptor);
    acceptor.non_blocking(true);
    acceptor.set_option(asio::socket_base::reuse_address(true));
    acceptor.bind(endpoint, error);
    if (!error) acceptor.listen(asio::socket_base::max_listen_connections, error);
    if (error) return error;
    port = acceptor.local_endpoint().port();
    await_clients(listeners.emplace_back(std::move(listener)));
    return {};
  }

  void await_clients(Listener& listener) {
    listener.acceptor.async_wait(asio::socket_base::wait_read, [this, &listener](error_code) {
      if (listener.acceptor.is_open()) accept_client(listener);
    });
  }

  // Not Asio's accept, whose sockets a restarted worker would inherit and hold open.
  void accept_client(Listener& listener) {
    tcp::endpoint peer;
    socklen_t size = peer.capacity();
    const int descriptor =
        accept4(listener.acceptor.native_handle(), peer.data(), &size, SOCK_CLOEXEC);
    if (descriptor < 0 && errno != EAGAIN && errno != ECONNABORTED) {
      // Out of descriptors or memory, most likely, and the client is still there to be seen.
      listener.pause.expires_after(std::chrono::milliseconds(100));
      listener.pause.async_wait([this, &listener](error_code) { await_clients(listener); });
      return;
    }
    await_clients(listener);
    if (descriptor < 0) return;
    http::Socket client(io, peer.protocol(), descriptor);
    if (site.connections.size() >= site.most_connections + kSpareConnections) return;
    tune(descriptor);
    auto transport =
        std::make_unique<http::AsioTransport>(std::move(client), tls ? &*tls : nullptr);
    std::make_shared<http::Connection>(site, std::move(transport), peer.address().to_string())
        ->start();
  }

  // Returns when nothing is left to wait for.
  void run() {
    while (!io.stopped()) {
      try {
        io.run();
      } catch (const std::exception& error) {
        log::error("HTTP: {}", to_error(error).what());
      }
    }
  }

  void stop() {
    error_code ignored;
    for (Listener& listener : listeners) listener.acceptor.close(ignored);
    const auto open = site.connections;  // A copy, since they remove themselves.
    for (const auto& connection : open) connection->stop();
  }

  std::optional<asio::ssl::context> tls;
  asio::io_context io{1};
  http::Site site;
  asio::thread_pool small_requests{kEncodingThreads};
  asio::thread_pool large_requests{kEncodingThreads};
  std::list<Listener> listeners;
  uint16_t port = 0;
  std::thread thread;
};

HttpServer::HttpServer(const std::string& address, Service& service)
    : state_(std::make_unique<State>(service)) {
  // A name may have addresses of both kinds, of which the machine need have only one.
  error_code error;
  bool absent = false;
  for (const tcp::endpoint& endpoint : resolve(state_->io, address)) {
    error = state_->listen(endpoint);
    absent = error == boost::system::errc::address_not_available ||
             error == boost::system::errc::address_family_not_supported;
    if (error && !absent) break;
  }
  if (state_->listeners.empty() || (error && !absent)) {
    fail(ErrorCode::kUnavailable,
         "cannot listen for HTTP on {}: {}; give another --http, or --http off", address,
         error.message());
  }
  state_->thread = std::thread([state = state_.get()] { state->run(); });
}

HttpServer::~HttpServer() {
  for (asio::thread_pool* pool : {&state_->small_requests, &state_->large_requests}) {
    pool->stop();
    pool->join();
  }
  state_->site.on_io_thread([state = state_.get()] { state->stop(); });
  state_->thread.join();
}

int HttpServer::port() const { return state_->port; }

}  // namespace hearth
