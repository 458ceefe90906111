#include "gateway/api/http/http_server.h"

#include <netinet/tcp.h>

#include <future>
#include <thread>

#include "common/base/log.h"
#include "common/link/acceptor.h"
#include "gateway/api/descriptor_limit.h"
#include "gateway/api/http/asio_socket.h"

namespace hearth {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr size_t kEncodingThreads = 2;  // For small requests, and as many for large ones.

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

void limit_unsent_bytes(int socket) {
  // Otherwise the kernel takes megabytes for a client that does not read, and one that reads
  // slowly shows no progress until it has taken a third of them.
  const int unsent_bytes = 32 << 10;
  setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent_bytes, sizeof unsent_bytes);
}

}  // namespace

struct HttpServer::State {
  State(const ListenAddress& address, Service& service, size_t max_connections)
      : tls(tls_context(service.access().tls)),
        shared{.service = service,
               .on_io_thread = [this](auto task) { asio::post(io, std::move(task)); },
               .for_small_requests =
                   [this](auto task) { asio::post(small_requests, std::move(task)); },
               .for_large_requests =
                   [this](auto task) { asio::post(large_requests, std::move(task)); },
               .for_grammars = [this](auto task) { asio::post(grammars, std::move(task)); },
               .max_connections = max_connections},
        acceptor(address, false) {}

  void adopt(Descriptor socket, const std::string& host) {
    if (shared.connections.size() >= shared.max_connections + kSpareConnections) return;
    limit_unsent_bytes(socket.get());
    // Asio would need the family only to open a socket, or to name its ends.
    http::Socket client(io, tcp::v4(), socket.get());
    socket.release();
    auto wrapped = std::make_unique<http::AsioSocket>(std::move(client), tls ? &*tls : nullptr);
    std::make_shared<http::Connection>(shared, std::move(wrapped), host)->start();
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
    work.reset();
    const auto open = shared.connections;  // A copy, since they remove themselves.
    for (const auto& connection : open) connection->stop();
  }

  std::optional<asio::ssl::context> tls;
  asio::io_context io{1};
  asio::executor_work_guard<http::IoExecutor> work{io.get_executor()};
  http::SharedState shared;
  asio::thread_pool small_requests{kEncodingThreads};
  asio::thread_pool large_requests{kEncodingThreads};
  asio::thread_pool grammars{GrammarCompiler::kMaxAtOnce};
  Acceptor acceptor;
  std::thread thread;
};

HttpServer::HttpServer(const ListenAddress& address, Service& service, size_t max_connections)
    : state_(std::make_unique<State>(address, service, max_connections)) {
  State* state = state_.get();
  state->thread = std::thread([state] { state->run(); });
  state->acceptor.start([state](Descriptor socket, const Peer& peer) {
    // It waits, so that no queue of open sockets grows beyond the limit.
    std::packaged_task<void()> adoption([&] { state->adopt(std::move(socket), peer.host); });
    std::future<void> adopted = adoption.get_future();
    asio::post(state->io, [adoption = std::move(adoption)]() mutable { adoption(); });
    adopted.get();
  });
}

HttpServer::~HttpServer() {
  state_->acceptor.stop();
  for (asio::thread_pool* pool : {&state_->small_requests, &state_->large_requests}) {
    pool->stop();
    pool->join();
  }
  state_->grammars.stop();
  state_->shared.on_io_thread([state = state_.get()] { state->stop(); });
  state_->thread.join();
  state_->grammars.join();  // Compiling ends when its connection has.
}

int HttpServer::port() const { return state_->acceptor.port(); }

}  // namespace hearth
