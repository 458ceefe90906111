#include "gateway/api/grpc_server.h"

#include <grpcpp/ext/health_check_service_server_builder_option.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <thread>

#include "common/base/clock.h"
#include "common/link/messages.h"
#include "common/link/rpc.h"
#include "gateway/api/connection_table.h"
#include "gateway/api/grpc_messages.h"
#include "gateway/api/health_service.h"
#include "gateway/api/receive_gate.h"
#include "gateway/api/reflection_service.h"
#include "gateway/api/watchdog.h"
#include "hearth/v1/inference.grpc.pb.h"

namespace hearth {
namespace {

// Each call has a thread. This many stay for those that do not generate.
constexpr int kSpareThreads = 64;

// Calls with large messages do their own reading and writing, so that a wrong key is refused before
// the request is parsed, and a client that stalls gives its thread back.
using StreamedInference = v1::Inference::WithStreamedUnaryMethod_Generate<
    v1::Inference::WithSplitStreamingMethod_GenerateStream<
        v1::Inference::WithStreamedUnaryMethod_Tokenize<
            v1::Inference::WithStreamedUnaryMethod_Detokenize<
                v1::Inference::WithSplitStreamingMethod_Trace<v1::Inference::Service>>>>>;

// One call's, for the log.
struct Caller {
  size_t key = 0;
  Usage usage;
};

const char* name_of(grpc::StatusCode code) {
  switch (code) {
    case grpc::StatusCode::OK: return "OK";
    case grpc::StatusCode::CANCELLED: return "CANCELLED";
    case grpc::StatusCode::INVALID_ARGUMENT: return "INVALID_ARGUMENT";
    case grpc::StatusCode::RESOURCE_EXHAUSTED: return "RESOURCE_EXHAUSTED";
    case grpc::StatusCode::UNAVAILABLE: return "UNAVAILABLE";
    case grpc::StatusCode::UNAUTHENTICATED: return "UNAUTHENTICATED";
    default: return "INTERNAL";
  }
}

CallerHooks hooks_of(const grpc::ServerContext& context) {
  return {.is_gone = [&context] { return context.IsCancelled(); }};
}

}  // namespace

class InferenceService final : public StreamedInference {
 public:
  InferenceService(hearth::Service& service, ConnectionTable& connections)
      : service_(service),
        connections_(connections),
        gate_(service.limits().patience),
        watchdog_(service.limits().patience) {}

  grpc::Status StreamedGenerate(
      grpc::ServerContext* context,
      grpc::ServerUnaryStreamer<v1::GenerateRequest, v1::GenerateResponse>* stream) override {
    return generate(*context, *stream, false);
  }

  grpc::Status StreamedGenerateStream(
      grpc::ServerContext* context,
      grpc::ServerSplitStreamer<v1::GenerateRequest, v1::GenerateResponse>* stream) override {
    return generate(*context, *stream, true);
  }

  grpc::Status StreamedTokenize(
      grpc::ServerContext* context,
      grpc::ServerUnaryStreamer<v1::TokenizeRequest, v1::TokenizeResponse>* stream) override {
    return answer(*context, "Tokenize", [&](Caller& /*caller*/) {
      const auto request = receive<v1::TokenizeRequest>(*context, *stream);
      const bool special = !request->no_special();
      const std::vector<TokenId> ids =
          service_.tokenize(request->text(), {special, special}, hooks_of(*context));
      v1::TokenizeResponse response;
      response.mutable_token_ids()->Add(ids.begin(), ids.end());
      send(*context, *stream, response);
    });
  }

  grpc::Status StreamedDetokenize(
      grpc::ServerContext* context,
      grpc::ServerUnaryStreamer<v1::DetokenizeRequest, v1::DetokenizeResponse>* stream) override {
    return answer(*context, "Detokenize", [&](Caller& /*caller*/) {
      const auto request = receive<v1::DetokenizeRequest>(*context, *stream);
      const std::span<const TokenId> ids = items(request->token_ids());
      if (ids.size() > ServiceLimits::kDetokenizedIds) {
        bad_input("{} ids are more than the limit of {}", ids.size(),
                  ServiceLimits::kDetokenizedIds);
      }
      v1::DetokenizeResponse response;
      response.set_text(service_.model().text.tokenizer.decode(ids));
      send(*context, *stream, response);
    });
  }

  grpc::Status GetModelInfo(grpc::ServerContext* context,
                            const v1::GetModelInfoRequest* /*request*/,
                            v1::ModelInfo* response) override {
    return answer(*context, "GetModelInfo",
                  [&](Caller& /*caller*/) { write_model_info(service_.model(), *response); });
  }

  grpc::Status GetStats(grpc::ServerContext* context, const v1::GetStatsRequest* /*request*/,
                        v1::Stats* response) override {
    return answer(*context, "GetStats",
                  [&](Caller& /*caller*/) { write_stats(service_.stats(), *response); });
  }

  grpc::Status StreamedTrace(
      grpc::ServerContext* context,
      grpc::ServerSplitStreamer<v1::TraceRequest, v1::TraceResponse>* stream) override {
    return answer(*context, "Trace", [&](Caller& /*caller*/) {
      const auto request = receive<v1::TraceRequest>(*context, *stream);
      const auto trace = service_.begin_trace(request->has_seconds() ? request->seconds()
                                                                     : LiveTrace::kDefaultSeconds);
      while (!trace->finished()) {
        if (context->IsCancelled()) fail(ErrorCode::kCancelled, "the call was cancelled");
        v1::TraceResponse response;
        response.set_json(trace->next());
        if (!response.json().empty()) send(*context, *stream, response);
        if (response.json().size() >= LiveTrace::kPieceBytes || trace->finished()) continue;
        std::this_thread::sleep_for(LiveTrace::kPollInterval);
      }
    });
  }

 private:
  template <typename Request, typename Stream>
  std::shared_ptr<const Request> receive(grpc::ServerContext& context, Stream& stream) {
    struct Counted {
      explicit Counted(RequestMemory& memory) : share(memory) {}
      RequestMemory::Share share;
      Request request;
    };
    const auto counted = std::make_shared<Counted>(service_.request_memory());
    Request& request = counted->request;
    const auto read = [&] {
      if (context.IsCancelled()) fail(ErrorCode::kCancelled, "the call was cancelled");
      return watchdog_.watch([&] { return stream.Read(&request); }, [&] { context.TryCancel(); });
    };
    const auto make_way = [&] {
      grpc_call_cancel_with_status(context.c_call(), GRPC_STATUS_RESOURCE_EXHAUSTED,
                                   "the request came slowly while others waited; try again later",
                                   nullptr);
    };
    if (!gate_.pass(read, make_way)) {
      bad_input("the request is missing, or is not a valid {}", request.GetTypeName());
    }
    counted->share.grow_to(request.SpaceUsedLong());
    return {counted, &request};
  }

  template <typename Stream, typename Response>
  void send(grpc::ServerContext& context, Stream& stream, const Response& response) {
    if (watchdog_.watch([&] { return stream.Write(response); }, [&] { context.TryCancel(); }))
      return;
    fail(ErrorCode::kCancelled, "the client has gone");
  }

  grpc::Status answer(const grpc::ServerContext& context, std::string_view method,
                      FunctionRef<void(Caller&)> body) const {
    const Stopwatch watch;
    Caller caller;
    std::string cause;
    grpc::Status status = authorized(context, [&](size_t key) {
      try {
        caller.key = key;
        body(caller);
      } catch (const std::exception& error) {
        cause = RequestLog::cause_of(error);
        throw;
      }
    });
    // Monitors ask for that all the time.
    if (method != "GetStats" || !status.ok()) {
      service_.log().record({"grpc", fmt::format("/hearth.v1.Inference/{}", method),
                             name_of(status.error_code()), watch.seconds(), caller.usage, cause});
    }
    return status;
  }

  grpc::Status authorized(const grpc::ServerContext& context,
                          FunctionRef<void(size_t key)> body) const {
    std::string_view authorization;
    const auto& headers = context.client_metadata();
    if (const auto found = headers.find("authorization"); found != headers.end()) {
      authorization = {found->second.data(), found->second.size()};
    }
    const std::optional<size_t> key = service_.access().keys.identify(authorization);
    if (!key) {
      return {grpc::StatusCode::UNAUTHENTICATED,
              "the API key is missing or wrong; send 'authorization: Bearer KEY'"};
    }
    return guarded([&] {
      const std::shared_ptr<void> in_use = connections_.note_call(peer_of(context));
      body(*key);
    });
  }

  std::unique_ptr<hearth::Service::Call> begin(grpc::ServerContext& context,
                                               const v1::GenerateRequest& request, size_t key) {
    Query query = read_query(request, service_.model().sampling);
    query.key = key;
    query.host = peer_of(context).host;
    query.options.hooks = hooks_of(context);
    return std::move(service_.begin(std::move(query)).front());
  }

  template <typename Stream>
  grpc::Status generate(grpc::ServerContext& context, Stream& stream, bool in_pieces) {
    const bool within_limit = ++generating_ <= service_.limits().connections;
    grpc::Status status =
        answer(context, in_pieces ? "GenerateStream" : "Generate", [&](Caller& caller) {
          if (!within_limit) {
            fail(ErrorCode::kExhausted,
                 "the limit of {} calls in flight is reached; try again later",
                 service_.limits().connections);
          }
          const auto call =
              begin(context, *receive<v1::GenerateRequest>(context, stream), caller.key);
          const std::chrono::duration<double> interval = service_.limits().keep_alive_interval();
          Stopwatch silence;
          for (Completion::Delta unsent; !unsent.finish;) {
            // The engine asks only between steps, and so not while it starts new workers.
            if (context.IsCancelled()) fail(ErrorCode::kCancelled, "the call was cancelled");
            unsent.append(call->completion.next());
            caller.usage = {};
            caller.usage.add(call->completion);
            if (in_pieces ? unsent.empty() && silence.elapsed() < interval : !unsent.finish)
              continue;
            v1::GenerateResponse response;
            write_response(unsent, call->completion, service_.model(), response);
            send(context, stream, response);
            silence.restart();
            if (!unsent.finish) unsent = {};
          }
        });
    --generating_;
    return status;
  }

  hearth::Service& service_;
  ConnectionTable& connections_;
  ReceiveGate gate_;
  Watchdog watchdog_;
  std::atomic<size_t> generating_ = 0;
};

namespace {

std::shared_ptr<grpc::ServerCredentials> credentials_for(const Access& access) {
  if (!access.tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({access.tls->key, access.tls->chain});
  return grpc::SslServerCredentials(options);
}

void configure_for_clients(const ServiceLimits& limits, grpc::ServerBuilder& builder) {
  constexpr int kMinute = 60'000;
  builder.SetMaxReceiveMessageSize(ServiceLimits::kRequestBytes);
  builder.SetResourceQuota(
      grpc::ResourceQuota().SetMaxThreads(static_cast<int>(limits.connections) + kSpareThreads));
  // Or it would widen its windows, and take in megabytes of each message that waits at the gate.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  // By default gRPC hangs up on a client that pings more often than every five minutes.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS,
                             kMinute);  // Finds peers that have vanished.
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 10 * kMinute);
}

}  // namespace

struct GrpcServer::State {
  State(const ListenAddress& address, Service& shared, size_t max_connections)
      : connections(max_connections),
        service(shared, connections),
        health(shared),
        listener(
            address, credentials_for(shared.access()),
            [&](grpc::ServerBuilder& builder) {
              configure_for_clients(shared.limits(), builder);
              builder.SetOption(
                  std::make_unique<grpc::HealthCheckServiceServerBuilderOption>(nullptr));
              builder.RegisterService(&health);
              builder.RegisterService(reflection.get());
              builder.RegisterService(&service);
            },
            [this](int socket, const Peer& peer) { return connections.admit(socket, peer); }) {}

  ConnectionTable connections;
  InferenceService service;
  HealthService health;
  std::unique_ptr<grpc::Service> reflection = make_reflection_service();
  Listener listener;
};

GrpcServer::GrpcServer(const ListenAddress& address, Service& service, size_t max_connections) {
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  state_ = std::make_unique<State>(address, service, max_connections);
}

// A client may keep a call open, so this cannot wait for them all.
GrpcServer::~GrpcServer() {
  state_->health.close();
  state_->listener.shut_down(std::chrono::seconds(2));
}

int GrpcServer::port() const { return state_->listener.port(); }

void GrpcServer::refresh_health() { state_->health.refresh(); }

}  // namespace hearth
