#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace hearth {

// Passes on a stream of valid UTF-8 up to the earliest stop string. Not thread-safe.
class StopFinder {
 public:
  // Hidden text is not passed on. A stop string may hold it, or lie on both sides of it.
  enum class Visibility { kShown, kHidden };

  // A stop string that is empty or not UTF-8 is bad input.
  explicit StopFinder(std::span<const std::string> stops);

  // Holds back a suffix that might begin a stop string.
  std::string push(std::string_view text, Visibility visibility = Visibility::kShown);

  bool stopped() const { return stopped_; }
  // The one that it has stopped at, or empty.
  const std::string& found() const { return found_; }

  // What was held back. Call it last.
  std::string finish();

 private:
  // Knuth-Morris-Pratt, so that a long stop string costs no more per byte than a short one.
  struct Stop {
    explicit Stop(std::string stop);
    size_t advance(size_t length, char byte) const;

    std::string text;
    std::vector<size_t> borders;  // [n]: the longest proper prefix of n bytes that also ends them.
    size_t matched = 0;           // How much of `text` ends the stream so far.
    bool sees_hidden = true;
  };

  // Where the part of `held_` that the stop has matched begins, if it ends at `end`.
  size_t start_of_match(const Stop& stop, size_t end) const;
  bool sees(const Stop& stop, size_t byte) const {
    return stop.sees_hidden || visibilities_[byte] == Visibility::kShown;
  }
  // Removes the first bytes of `held_`, and returns those that are shown.
  std::string release(size_t bytes);

  std::vector<Stop> stops_;
  std::string held_;
  std::vector<Visibility> visibilities_;  // One for each byte of `held_`.
  bool stopped_ = false;
  std::string found_;
};

}  // namespace hearth
