#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace hearth {

// Finds an earlier place where a text had its last few tokens, in a time that does not depend on
// the text's length. Not thread-safe.
class NgramIndex {
 public:
  static constexpr size_t kLongestMatch = 32;

  struct Match {
    size_t length =
        0;            // Of the tokens in common, up to kLongestMatch; 0 if there is no such place.
    size_t next = 0;  // The position of the token that followed them.
  };

  // For a new text, which may grow to this length.
  void reset(size_t max_tokens);

  // The longest match that it knows. `text` must start with that of the last call.
  Match find(std::span<const int32_t> text);

 private:
  void add(std::span<const int32_t> text);

  // For the hash of some tokens, the position after their latest occurrence. A collision only loses
  // a match, since each is compared with the text.
  std::vector<uint32_t> table_;
  size_t indexed_ = 0;
  Match last_;
};

}  // namespace hearth
