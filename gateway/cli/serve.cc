#include <malloc.h>

#include <cstdlib>

#include "common/base/clock.h"
#include "common/base/function_ref.h"
#include "common/base/log.h"
#include "common/base/status_line.h"
#include "gateway/api/descriptor_limit.h"
#include "gateway/api/grpc_server.h"
#include "gateway/api/http/http_server.h"
#include "gateway/cli/commands.h"
#include "gateway/cli/init_process.h"
#include "gateway/cli/load_progress.h"
#include "gateway/cli/stop_signals.h"
#include "gateway/cli/trace_file.h"

namespace hearth {
namespace {

constexpr size_t kRestartAttempts = 5;
constexpr std::chrono::seconds kDrainLimit(300);

void announce(std::string_view protocol, const ListenAddress& address, int port,
              const Access& access) {
  if (!address.is_local() && access.keys.empty()) {
    log::warn("anybody who reaches {} can use the model; see --api-key-file", address.text);
  } else if (!address.is_local() && !access.tls) {
    log::warn("keys and prompts reach {} in the clear; see --tls-cert", address.text);
  }
  log::info("serving {} on {}", protocol, address.with_port(port));
}

// glibc gives each thread a heap that keeps its peak size, so memory creeps up as calls come and go
// on different threads. Must precede the first thread.
void share_one_heap() {
#ifdef M_ARENA_MAX
  if (std::getenv("MALLOC_ARENA_MAX") == nullptr) mallopt(M_ARENA_MAX, 1);
#endif
}

Access read_access(const ServeArguments& arguments) {
  Access access{ApiKeys::read(arguments.key_file)};
  access.origins = AllowedOrigins(arguments.origins);
  if (arguments.share_prefixes) access.prefix_sharing = PrefixSharing::kWithinKey;
  if (arguments.tls_chain)
    access.tls = TlsIdentity::read(*arguments.tls_chain, arguments.tls_key.value());
  return access;
}

const std::string& name_of_model(const CommonArguments& common, const ServeArguments& arguments) {
  if (arguments.alias && arguments.alias->empty()) bad_input("--alias is empty");
  if (arguments.alias) return *arguments.alias;
  const std::string& shape = common.load.model.source.synthetic_shape;
  return shape.empty() ? common.model : shape;
}

// Null if a signal stopped the load.
std::unique_ptr<ServedModel> load_served_model(const CommonArguments& common,
                                               const ServeArguments& arguments,
                                               StopSignals& signals) {
  const std::optional<ChatTemplateFile> chat_template = read_chat_template_file(common);
  LoadOptions options = locate_either(common);
  options.plan.sequences = arguments.parallel;
  options.plan.kv_tokens = arguments.kv_tokens;
  options.plan.checkpoints = arguments.checkpoints;
  const Model opened = open_with_profile(common, options);
  const std::string& shape = options.model.source.synthetic_shape;
  TextModel text = shape.empty() ? load_text_model(options.model.source.path, chat_template)
                                 : make_bytewise_text_model();
  text.chat.warn_of_fault();

  const Engine::Options engine{.restart_attempts = kRestartAttempts,
                               .policy = {.reuses_prefixes = !arguments.no_prefix_cache,
                                          .max_waiting = arguments.max_waiting}};
  const std::stop_token stop = signals.drain_on_signal();
  const LoadProgress progress(opened.loaded_bytes());
  try {
    // NOLINTNEXTLINE(modernize-make-unique): a LoadedModel cannot be moved into place.
    return std::unique_ptr<ServedModel>(
        new ServedModel{name_of_model(common, arguments), std::move(text),
                        choose_sampling(common, options.model.source, opened),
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
  const ListenAddress grpc_address = ListenAddress::parse("--grpc", arguments.grpc_address, true);
  std::optional<ListenAddress> http_address;
  if (arguments.http_address != "off")
    http_address = ListenAddress::parse("--http", arguments.http_address, false);
  Service service(name_of_model(common, arguments), read_access(arguments), arguments.limits);
  StopSignals signals;
  if (common.trace) check_writable(*common.trace);
  const size_t connections =
      room_for_connections(arguments.limits.connections, http_address ? 2 : 1);
  GrpcServer grpc(grpc_address, service, connections);
  std::optional<HttpServer> http;
  if (http_address) http.emplace(*http_address, service, connections);

  std::unique_ptr<ServedModel> model = load_served_model(common, arguments, signals);
  if (model == nullptr) return;
  LoadedModel& loaded = model->loaded;
  TraceFile trace(common);
  service.set_model(std::move(model));
  log::info("{}; a KV cache of {} tokens", loaded.plan().summary(), loaded.plan().limits.kv_tokens);
  if (http) announce("HTTP", *http_address, http->port(), service.access());
  if (http && StatusLine::available())
    log::info("open http{}://{}/ for a chat and live figures", service.access().tls ? "s" : "",
              http_address->with_port(http->port()));
  announce("gRPC", grpc_address, grpc.port(), service.access());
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
