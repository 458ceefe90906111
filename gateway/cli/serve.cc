#include <malloc.h>

#include <cstdlib>

#include "common/base/clock.h"
#include "common/base/function_ref.h"
#include "common/base/log.h"
#include "gateway/api/grpc_server.h"
#include "gateway/api/http/http_server.h"
#include "gateway/cli/commands.h"
#include "gateway/cli/init_process.h"
#include "gateway/cli/stop_signals.h"
#include "gateway/cli/trace_file.h"

namespace hearth {
namespace {

constexpr size_t kRestartAttempts = 5;
constexpr std::chrono::seconds kDrainLimit(300);

// Where a server listens, as typed.
class Address {
 public:
  // Checked here, since gRPC takes a missing port as 443 and wraps one that is too large.
  Address(std::string_view option, const std::string& text, bool allows_unix) : text_(text) {
    if (allows_unix && text.starts_with("unix:")) return;
    const size_t colon = text.rfind(':');
    const std::string port = colon == std::string::npos ? "" : text.substr(colon + 1);
    if (colon == 0 || port.empty() || port.size() > 5 ||
        port.find_first_not_of("0123456789") != std::string::npos || std::stoi(port) > 65535) {
      bad_input("{} is '{}'; give HOST:PORT, as in 127.0.0.1:50051", option, text);
    }
    host_ = text.substr(0, colon);
  }

  const std::string& text() const { return text_; }

  void announce(std::string_view protocol, int port, const Access& access) const {
    const bool local =
        host_.empty() || host_.starts_with("127.") || host_ == "[::1]" || host_ == "localhost";
    if (!local && access.keys.empty()) {
      log::warn("anybody who reaches {} can use the model; see --api-key-file", text_);
    } else if (!local && !access.tls) {
      log::warn("keys and prompts reach {} in the clear; see --tls-cert", text_);
    }
    log::info("serving {} on {}", protocol,
              host_.empty() ? text_ : fmt::format("{}:{}", host_, port));
  }

 private:
  std::string text_;
  std::string host_;  // Empty for a Unix socket.
};

// glibc gives each thread a heap that keeps its peak size, so memory creeps up as calls come and go
// on different threads. Must precede the first thread.
void share_one_heap() {
#ifdef M_ARENA_MAX
  if (std::getenv("MALLOC_ARENA_MAX") == nullptr) mallopt(M_ARENA_MAX, 1);
#endif
}

Access read_access(const ServeArguments& arguments) {
  Access access{ApiKeys::read(arguments.key_file)};
  if (arguments.share_prefixes) access.prefix_sharing = PrefixSharing::kWithinKey;
  if (arguments.tls_chain)
    access.tls = TlsIdentity::read(*arguments.tls_chain, arguments.tls_key.value());
  return access;
}

const std::string& name_of_model(const CommonArguments& common) {
  const std::string& shape = common.workers.source.synthetic_shape;
  return shape.empty() ? common.model : shape;
}

// Null if a signal stopped the load.
std::unique_ptr<ServedModel> load_served_model(const CommonArguments& common,
                                               const ServeArguments& arguments,
                                               StopSignals& signals) {
  const std::optional<ChatTemplateFile> chat_template = read_chat_template_file(common);
  WorkerOptions options = locate_either(common);
  options.sequences = arguments.parallel;
  options.kv_tokens = arguments.kv_tokens;
  const Model opened = open_with_profile(common, options);
  const std::string& shape = options.source.synthetic_shape;
  TextModel text = shape.empty() ? load_text_model(options.source.path, chat_template)
                                 : make_bytewise_text_model();
  text.chat.warn_of_fault();

  const Engine::Options engine{.restart_attempts = kRestartAttempts,
                               .policy = {.reuses_prefixes = !arguments.no_prefix_cache,
                                          .max_waiting = arguments.max_waiting}};
  const std::stop_token stop = signals.drain_on_signal();
  try {
    // NOLINTNEXTLINE(modernize-make-unique): a LoadedModel cannot be moved into place.
    return std::unique_ptr<ServedModel>(new ServedModel{
        name_of_model(common), std::move(text), choose_sampling(common, options.source, opened),
        LoadedModel(options, opened, engine, stop)});
  } catch (const Error&) {
    if (stop.stop_requested()) return nullptr;
    throw;
  }
}

// Keeps health watches informed until `done`. Throws if the engine gives up.
void follow_engine(const Engine& engine, GrpcServer& server, FunctionRef<bool()> done) {
  for (server.refresh_health(); !done(); server.refresh_health()) {
    if (const std::optional<Error> failure = engine.failure()) throw Error(*failure);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

}  // namespace

void serve_command(const CommonArguments& common, const ServeArguments& arguments) {
  share_one_heap();
  fork_if_init();
  const Address grpc_address("--grpc", arguments.grpc_address, true);
  std::optional<Address> http_address;
  if (arguments.http_address != "off")
    http_address.emplace("--http", arguments.http_address, false);
  Service service(name_of_model(common), read_access(arguments), arguments.limits);
  StopSignals signals;
  if (common.trace) check_writable(*common.trace);
  GrpcServer grpc(grpc_address.text(), service);
  std::optional<HttpServer> http;
  if (http_address) http.emplace(http_address->text(), service);

  std::unique_ptr<ServedModel> model = load_served_model(common, arguments, signals);
  if (model == nullptr) return;
  LoadedModel& loaded = model->loaded;
  TraceFile trace(common);
  service.set_model(std::move(model));
  log::info("{}; a KV cache of {} tokens", loaded.plan().summary(), loaded.plan().limits.kv_tokens);
  if (http) http_address->announce("HTTP", http->port(), service.access());
  grpc_address.announce("gRPC", grpc.port(), service.access());
  const std::stop_token stop = signals.drain_on_signal();
  const std::stop_callback withdraw(stop, [&service] { service.withdraw(); });
  follow_engine(loaded.engine(), grpc, [&service] { return service.withdrawn(); });

  const std::chrono::duration<double> delay = arguments.drain_delay;
  if (delay.count() > 0) log::info("no longer ready; taking requests for {} s more", delay.count());
  follow_engine(loaded.engine(), grpc,
                [delay, since = Stopwatch()] { return since.elapsed() >= delay; });

  log::info("finishing the requests in flight; a second signal exits at once");
  service.drain(kDrainLimit);
  trace.finish();
}

}  // namespace hearth
