#include <unistd.h>

#include <csignal>

#include "common/base/log.h"
#include "gateway/api/grpc_server.h"
#include "gateway/cli/commands.h"

namespace hearth {
namespace {

constexpr size_t kRestartAttempts = 5;
constexpr std::chrono::seconds kDrainLimit(300);

// Takes SIGINT and SIGTERM on a thread of its own. While there is work to finish, the first asks
// for a drain; otherwise it exits at once, and the workers follow when their lifelines close.
// Create it before any other thread, so that they inherit the blocked signals.
class StopSignals {
 public:
  StopSignals() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGINT);
    sigaddset(&signals_, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
    struct sigaction action {};
    action.sa_sigaction = pass_on;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    for (const int number : {SIGINT, SIGTERM}) sigaction(number, &action, nullptr);
    thread_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
  }

  // From now on, the first signal only sets the token.
  std::stop_token drain_on_signal() {
    draining_wanted_ = true;
    return drain_.get_token();
  }

 private:
  // For a thread that a library started before main(), as OpenBLAS does where CBC finds it: the
  // thread blocks the signal from now on, and sends it again.
  static void pass_on(int number, siginfo_t* /*info*/, void* context) {
    sigaddset(&static_cast<ucontext_t*>(context)->uc_sigmask, number);
    kill(getpid(), number);
  }

  void watch(const std::stop_token& stop) {
    const pthread_t self = pthread_self();
    const std::stop_callback wake(stop, [self] { pthread_kill(self, SIGINT); });
    for (int number = 0; sigwait(&signals_, &number) == 0 && !stop.stop_requested();) {
      if (!draining_wanted_) _exit(0);
      if (!drain_.request_stop()) _exit(1);
    }
  }

  sigset_t signals_{};
  std::atomic<bool> draining_wanted_ = false;
  std::stop_source drain_;
  std::jthread thread_;
};

// Checked here, since gRPC takes a missing port as 443 and wraps one that is too large.
void check_address(const std::string& address) {
  if (address.starts_with("unix:")) return;
  const size_t colon = address.rfind(':');
  const std::string port = colon == std::string::npos ? "" : address.substr(colon + 1);
  if (colon == 0 || port.empty() || port.size() > 5 ||
      port.find_first_not_of("0123456789") != std::string::npos || std::stoi(port) > 65535) {
    bad_input("--grpc is '{}'; give HOST:PORT, as in 127.0.0.1:50051", address);
  }
}

// Keeps the health status true until the token asks for a stop. Throws if the engine gives up.
void follow_engine(const Engine& engine, GrpcServer& server, const std::stop_token& stop) {
  for (bool announced = true; !stop.stop_requested();) {
    if (const std::optional<Error> failure = engine.failure()) throw Error(*failure);
    if (engine.ready() != announced) server.set_ready(announced = !announced);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

}  // namespace

void serve_command(const CommonArguments& common, const std::string& grpc_address) {
  check_address(grpc_address);
  StopSignals signals;
  GrpcServer server(grpc_address);
  WorkerOptions options = locate_model(common);
  const Model opened = open_with_profile(common, options);
  TextModel text = load_text_model(options.source.path);

  const std::stop_token stop = signals.drain_on_signal();
  std::unique_ptr<ServedModel> model;
  try {
    // NOLINTNEXTLINE(modernize-make-unique): a LoadedModel cannot be moved into place.
    model.reset(new ServedModel{
        common.model, std::move(text),
        LoadedModel(options, opened, {.restart_attempts = kRestartAttempts}, stop)});
  } catch (const Error&) {
    if (stop.stop_requested()) return;
    throw;
  }
  LoadedModel& loaded = model->loaded;
  server.set_model(std::move(model));
  server.set_ready(true);
  log::info("{}", loaded.plan().summary());
  log::info(
      "serving gRPC on {}",
      grpc_address.starts_with("unix:")
          ? grpc_address
          : fmt::format("{}:{}", grpc_address.substr(0, grpc_address.rfind(':')), server.port()));
  follow_engine(loaded.engine(), server, stop);

  log::info("finishing the requests in flight; a second signal exits at once");
  server.set_ready(false);
  server.drain(kDrainLimit);
}

}  // namespace hearth
