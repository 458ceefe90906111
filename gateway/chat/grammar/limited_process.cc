#include "gateway/chat/grammar/limited_process.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/file.h"
#include "common/base/size_text.h"

namespace hearth {
namespace {

// With the stack, and whatever a sanitizer has reserved.
size_t data_bytes() {
  std::ifstream statm("/proc/self/statm");
  size_t pages = 0;
  for (int field = 0; field < 6; ++field) statm >> pages;
  return pages * static_cast<size_t>(sysconf(_SC_PAGESIZE));
}

[[noreturn]] void be_child(FunctionRef<void()> work, const ProcessLimits& limits, size_t data,
                           int output) {
  constexpr int kOutput = STDERR_FILENO + 1;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // It must not keep clients' sockets open.
  dup2(output, kOutput);
  close_range(kOutput + 1, ~0U, 0);
  const auto limit = [](auto resource, rlim_t value) {
    const rlimit both{value, value};
    setrlimit(resource, &both);
  };
  limit(RLIMIT_CPU, limits.cpu_time.count());
  limit(RLIMIT_DATA, data + limits.memory_bytes);
  limit(RLIMIT_CORE, 0);
  try {
    try {
      work();
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      write_all(kOutput, fmt::format("cannot be used: {:.300}", printable(error.what())),
                "an error");
    }
  } catch (...) {
    _exit(1);
  }
  _exit(0);
}

class Child {
 public:
  explicit Child(pid_t pid) : pid_(pid) {}
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (pid_ == 0) return;
    kill(pid_, SIGKILL);
    succeeded();
  }

  // Waits for its end.
  bool succeeded() {
    int status = 0;
    while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
    }
    pid_ = 0;
    return WIFEXITED(status) && WEXITSTATUS(status) == 0;
  }

 private:
  pid_t pid_;
};

}  // namespace

void run_limited(FunctionRef<void()> work, const ProcessLimits& limits, std::string_view subject,
                 FunctionRef<bool()> is_gone) {
  const size_t data = data_bytes();
  Pipe pipe;
  const pid_t pid = fork();
  if (pid < 0) fail_errno(ErrorCode::kExhausted, "cannot start a process");
  if (pid == 0) be_child(work, limits, data, pipe.write_end.get());
  Child child(pid);
  pipe.write_end.close();

  std::string complaint;
  std::array<char, 1024> buffer;
  for (const Stopwatch watch;;) {
    if (is_gone()) fail(ErrorCode::kCancelled, "the call was cancelled");
    if (watch.elapsed() > limits.wall_time)
      fail(ErrorCode::kExhausted, "{} has waited for a core for {} seconds; try again later",
           subject, limits.wall_time.count());
    pollfd readable{pipe.read_end.get(), POLLIN, 0};
    if (poll(&readable, 1, 50) <= 0) continue;
    const ssize_t count = read(readable.fd, buffer.data(), buffer.size());
    if (count == 0) break;
    if (count > 0) complaint.append(buffer.data(), count);
  }
  if (!child.succeeded()) {
    bad_input("{} is too complex: it takes over {} seconds or {} to compile", subject,
              limits.cpu_time.count(), size_text(limits.memory_bytes));
  }
  if (!complaint.empty()) bad_input("{} {}", subject, complaint);
}

}  // namespace hearth
