#pragma once

#include <cstddef>
#include <string_view>

namespace hearth {

// A line on a terminal's stderr that is drawn again and again, and erased at the end. Not
// thread-safe.
class StatusLine {
 public:
  StatusLine() = default;
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine() { erase(); }

  static bool available();
  static size_t columns();

  // Cuts what would wrap, since that could not be redrawn.
  void draw(std::string_view text);
  void erase();
  bool drawn() const { return drawn_; }

 private:
  bool drawn_ = false;
};

}  // namespace hearth
