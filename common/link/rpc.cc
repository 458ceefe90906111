#include "common/link/rpc.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <array>
#include <utility>

#include "common/base/file.h"
#include "common/link/worker_access.h"

namespace hearth {
namespace {

constexpr std::array<std::pair<ErrorCode, grpc::StatusCode>, 5> kStatusCodes = {{
    {ErrorCode::kBadInput, grpc::StatusCode::INVALID_ARGUMENT},
    {ErrorCode::kUnavailable, grpc::StatusCode::UNAVAILABLE},
    {ErrorCode::kExhausted, grpc::StatusCode::RESOURCE_EXHAUSTED},
    {ErrorCode::kCancelled, grpc::StatusCode::CANCELLED},
    {ErrorCode::kInternal, grpc::StatusCode::INTERNAL},
}};

std::shared_ptr<grpc::ServerCredentials> worker_credentials(const WorkerTls& tls) {
  if (tls.chain.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      tls.authority.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                            : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.authority;
  options.pem_key_cert_pairs.push_back({tls.key, tls.chain});
  return grpc::SslServerCredentials(options);
}

}  // namespace

grpc::Status guarded(FunctionRef<void()> body) {
  try {
    body();
    return grpc::Status::OK;
  } catch (const std::exception& exception) {
    const Error error = to_error(exception);
    // A status travels in a header, and clients drop those over 8 KiB, escapes included.
    const std::string message = printable(std::string_view(error.what()).substr(0, 2000));
    for (const auto& [ours, theirs] : kStatusCodes) {
      if (ours == error.code()) return {theirs, message};
    }
    return {grpc::StatusCode::INTERNAL, message};
  }
}

void throw_unless_ok(const grpc::Status& status, std::string_view who) {
  if (status.ok()) return;
  if (status.error_code() == grpc::StatusCode::UNIMPLEMENTED) {
    fail(ErrorCode::kUnavailable, "{}: it lacks that call; is it the right kind of worker?", who);
  }
  if (status.error_code() == grpc::StatusCode::UNAUTHENTICATED) {
    fail(ErrorCode::kUnavailable,
         "{}: it wants another token; give both sides the same HEARTH_WORKER_TOKEN_FILE or "
         "HEARTH_WORKER_TOKEN",
         who);
  }
  ErrorCode code = ErrorCode::kUnavailable;
  if (status.error_code() == grpc::StatusCode::INVALID_ARGUMENT) code = ErrorCode::kBadInput;
  if (status.error_code() == grpc::StatusCode::RESOURCE_EXHAUSTED) code = ErrorCode::kExhausted;
  fail(code, "{}: {}", who,
       status.error_message().empty()
           ? fmt::format("gRPC status {}", static_cast<int>(status.error_code()))
           : status.error_message());
}

std::shared_ptr<grpc::Channel> open_worker_channel(const std::string& address,
                                                   const WorkerTls* tls) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);  // It would keep a copy of what a stream sends.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 200);
  return grpc::CreateCustomChannel(
      address,
      tls == nullptr ? grpc::InsecureChannelCredentials()
                     : grpc::SslCredentials({tls->authority, tls->key, tls->chain}),
      arguments);
}

Listener::Listener(const ListenAddress& address,
                   const std::shared_ptr<grpc::ServerCredentials>& credentials,
                   FunctionRef<void(grpc::ServerBuilder&)> configure, Admit admit)
    : acceptor_(address, true) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::ServerBuilder builder;
  intake_ = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials);
  configure(builder);
  server_ = builder.BuildAndStart();
  if (server_ == nullptr) fail(ErrorCode::kUnavailable, "cannot start gRPC on {}", address.text);
  acceptor_.start([this, admit = std::move(admit)](Descriptor socket, const Peer& peer) {
    if (admit && !admit(socket.get(), peer)) return;
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
    connection.fd = socket.release();
    intake_->HandleNewConnection(&connection);
  });
}

Listener::~Listener() { acceptor_.stop(); }

void Listener::shut_down(std::chrono::seconds grace) {
  acceptor_.stop();
  server_->Shutdown(std::chrono::system_clock::now() + grace);
}

// gRPC gives a URI, such as ipv4:127.0.0.1:80 or ipv6:%5B::1%5D:80. Older ones escape nothing.
Peer peer_of(const grpc::ServerContext& context) {
  const std::string uri = context.peer();
  if (!uri.starts_with("ipv")) return {};
  const size_t start = uri.find(':') + 1;
  const size_t colon = uri.rfind(':');
  const size_t bracket = uri[start] == '%' ? 3 : uri[start] == '[' ? 1 : 0;
  const std::string host = uri.substr(start + bracket, colon - start - 2 * bracket);
  return {host.substr(0, host.find('%')), static_cast<uint16_t>(std::stoi(uri.substr(colon + 1)))};
}

Listener listen(const ListenAddress& address, grpc::Service& service, const WorkerTls& tls) {
  const auto configure = [&](grpc::ServerBuilder& builder) {
    builder.RegisterService(&service);
    builder.SetMaxReceiveMessageSize(-1);
    if (!address.path.empty()) return;
    // A gateway whose machine has vanished would keep the worker in use for ever.
    constexpr int kPatienceMs = 20'000;
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPatienceMs);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPatienceMs);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  };
  return {address, worker_credentials(tls), configure};
}

}  // namespace hearth
