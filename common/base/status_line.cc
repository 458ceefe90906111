#include "common/base/status_line.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

namespace hearth {
namespace {

constexpr const char* kEraseLine = "\r\033[K";

}  // namespace

bool StatusLine::available() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

size_t StatusLine::columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void StatusLine::draw(std::string_view text) {
  std::fputs((kEraseLine + std::string(text.substr(0, columns() - 1))).c_str(), stderr);
  drawn_ = true;
}

void StatusLine::erase() {
  if (std::exchange(drawn_, false)) std::fputs(kEraseLine, stderr);
}

}  // namespace hearth
