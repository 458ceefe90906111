#pragma once

#include <memory>
#include <optional>
#include <string>

namespace hearth {

// Reads messages from the terminal on stdin, with libedit. While it lives, the terminal neither
// echoes nor gathers lines, since it would cut what is typed ahead at 4,095 bytes. There may be
// one, made before any thread starts. Not thread-safe.
class LineEditor {
 public:
  LineEditor();
  ~LineEditor();

  // From now on Ctrl-C ends no program, but a line or an answer.
  void take_interrupts();
  // Whether there has been one since the last call.
  bool interrupted();

  // Nothing at the end of the input, and empty after Ctrl-C. It may have several lines.
  std::optional<std::string> read();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hearth
