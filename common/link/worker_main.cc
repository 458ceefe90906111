#include "common/link/worker_main.h"

#include <grpcpp/server.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <filesystem>
#include <string>

#include "common/base/log.h"
#include "common/link/environment.h"
#include "common/link/grpc_log.h"
#include "common/link/rpc.h"
#include "common/link/worker_access.h"

namespace hearth {
namespace {

// A started worker has inherited variables that are meant for the gateway, and its socket is
// private.
WorkerTls secure(std::string_view address, bool started, WorkerToken* token) {
  if (started || token == nullptr) {
    if (is_local_address(address)) return {};
    bad_input("this worker listens only on unix:PATH or on loopback, not on '{}'", address);
  }
  *token = WorkerToken::from_environment();
  WorkerTls tls = WorkerTls::from_environment();
  check_may_listen(address, *token, tls);
  return tls;
}

void await_end_of_file(int fd) {
  char byte = 0;
  while (true) {
    const ssize_t count = read(fd, &byte, 1);
    if (count == 0) return;
    if (count < 0 && errno != EINTR) {
      fail_errno(ErrorCode::kUnavailable, fmt::format("cannot read {}", kLifelineVariable));
    }
  }
}

// A gateway that is killed before it has connected cannot remove the folder that it made.
void remove_socket(std::string_view address) {
  constexpr std::string_view kScheme = "unix:";
  if (!address.starts_with(kScheme)) return;
  const std::filesystem::path socket(address.substr(kScheme.size()));
  if (!socket.parent_path().filename().string().starts_with("hearth-")) return;
  unlink(socket.c_str());
  rmdir(socket.parent_path().c_str());
}

}  // namespace

int run_worker(std::string_view program, std::span<char* const> arguments, grpc::Service& service,
               FunctionRef<void()> before_exit, WorkerToken* token) {
  if (arguments.size() == 2 && std::string_view(arguments[1]) == "--version") {
    fmt::print("{} {}\n", program, HEARTH_VERSION);
    return 0;
  }
  log::init(program);
  route_grpc_log();
  try {
    const char* address = std::getenv(kAddressVariable);
    if (address == nullptr || *address == '\0' || arguments.size() > 1) {
      bad_input(
          "hearth starts this program; to run it by hand, give no arguments and set {} to "
          "unix:PATH or HOST:PORT",
          kAddressVariable);
    }
    const std::optional<int> lifeline = inherited_descriptor(kLifelineVariable);
    // Ctrl-C is for the gateway, which needs its workers in order to finish what it has begun.
    if (lifeline) std::signal(SIGINT, SIG_IGN);
    std::signal(SIGPIPE, SIG_IGN);
    const WorkerTls tls = secure(address, lifeline.has_value(), token);
    const ListenAddress parsed = ListenAddress::parse(kAddressVariable, address, true);
    const Listener listener = listen(parsed, service, tls);
    if (lifeline) {
      await_end_of_file(*lifeline);
      remove_socket(address);
    } else {
      log::info("listening on {}", parsed.with_port(listener.port()));
      listener.wait();
    }
    alarm(5);  // Whatever that call does, the process ends.
    before_exit();
    // No unwinding: other threads may be waiting on fences that nobody is left to set.
    _exit(0);
  } catch (const std::exception& exception) {
    const Error error = to_error(exception);
    log::error("{}", error.what());
    return exit_code(error);
  }
}

}  // namespace hearth
