#include "gateway/workers/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/link/environment.h"

namespace hearth {
namespace {

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> worker_environment(const WorkerProcess::Launch& launch, int lifeline) {
  std::vector<std::string> variables = {fmt::format("{}={}", kAddressVariable, launch.address),
                                        fmt::format("{}={}", kLifelineVariable, lifeline)};
  if (launch.shared_memory_fd >= 0) {
    variables.push_back(fmt::format("{}={}", kSharedMemoryVariable, launch.shared_memory_fd));
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "="));
    if (name != kAddressVariable && name != kLifelineVariable && name != kSharedMemoryVariable) {
      variables.emplace_back(*entry);
    }
  }
  return variables;
}

pid_t spawn(const WorkerProcess::Launch& launch, int lifeline, int output) {
  const std::vector<std::string> variables = worker_environment(launch, lifeline);
  const std::vector<char*> arguments = c_strings(launch.command);
  const std::vector<char*> environment = c_strings(variables);
  // From its first instruction on, so that the kernel takes all of its memory from that NUMA node.
  const CpuBinding binding(launch.cpus);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  for (const int fd : {lifeline, launch.shared_memory_fd}) {
    if (fd >= 0) posix_spawn_file_actions_adddup2(&actions, fd, fd);  // Clears close-on-exec.
  }
  sigset_t none;
  sigset_t all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  pid_t pid = 0;
  const int error =
      posix_spawnp(&pid, arguments[0], &actions, &attributes, arguments.data(), environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    errno = error;
    fail_errno(ErrorCode::kBadInput,
               fmt::format("cannot start the {} '{}'", launch.name, launch.command[0]));
  }
  return pid;
}

}  // namespace

WorkerProcess::WorkerProcess(const Launch& launch)
    : name_(launch.name), stop_signal_(eventfd(0, EFD_CLOEXEC)) {
  if (!stop_signal_.valid()) fail_errno(ErrorCode::kExhausted, "cannot make an eventfd");
  Pipe lifeline;
  Pipe output;
  fcntl(output.read_end.get(), F_SETFL, O_NONBLOCK);
  pid_ = spawn(launch, lifeline.read_end.get(), output.write_end.get());
  lifeline_ = std::move(lifeline.write_end);
  output_ = std::move(output.read_end);
  relay_ = std::jthread([this](const std::stop_token& stop) { relay_output(stop); });
}

WorkerProcess::~WorkerProcess() {
  // It has not been reaped, so its number cannot belong to anybody else yet.
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

std::optional<std::string> WorkerProcess::wait(std::chrono::milliseconds timeout) const {
  const Stopwatch watch;
  siginfo_t status{};
  while (waitid(P_PID, pid_, &status, WEXITED | WNOHANG | WNOWAIT) == 0 && status.si_pid == 0) {
    if (watch.elapsed() >= timeout) return std::nullopt;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  if (status.si_code == CLD_EXITED) return fmt::format("exited with status {}", status.si_status);
  if (status.si_status == SIGKILL) return "was killed (SIGKILL), perhaps for lack of memory";
  return fmt::format("died of signal {} ({})", status.si_status, strsignal(status.si_status));
}

std::string WorkerProcess::last_output() {
  read_output();
  const std::lock_guard lock(mutex_);
  return tail_.substr(0, tail_.find_last_not_of(" \r\n") + 1);
}

void WorkerProcess::relay_output(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { eventfd_write(stop_signal_.get(), 1); });
  std::array<pollfd, 2> watched = {{{output_.get(), POLLIN, 0}, {stop_signal_.get(), POLLIN, 0}}};
  do {
    poll(watched.data(), watched.size(), -1);
  } while (read_output() && !stop.stop_requested());
  read_output();  // The worker is dead by now, and one read takes all that a pipe holds.
  const std::lock_guard lock(mutex_);
  if (!line_.empty()) log::info("{}: {}", name_, std::exchange(line_, {}));
}

// False at the end of the output.
bool WorkerProcess::read_output() {
  constexpr size_t kTailBytes = 400;
  constexpr size_t kLongestLine = 4000;
  std::array<char, 1 << 16> piece;
  const std::lock_guard lock(mutex_);
  const ssize_t count = read(output_.get(), piece.data(), piece.size());
  if (count <= 0) return count < 0;
  const std::string_view text(piece.data(), count);
  tail_ += text;
  tail_.erase(0, tail_.size() - std::min(tail_.size(), kTailBytes));
  for (const char c : text) {
    if (c != '\n') line_ += c;
    if (c == '\n' || line_.size() == kLongestLine) {
      log::info("{}: {}", name_, std::exchange(line_, {}));
    }
  }
  return true;
}

}  // namespace hearth
