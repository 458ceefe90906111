#pragma once

#include <string>
#include <string_view>

namespace hearth {

// Appends text as a JSON string holds it, without the quotes.
void append_json_escaped(std::string_view text, std::string& json);

// Copies one value as JSON while it arrives. It also reads Python's literals, and Gemma's bare keys
// and raw strings, and it escapes control characters. It checks nothing, so what is malformed stays
// so. The result does not depend on how the text is cut. Not thread-safe.
class LooseJson {
 public:
  // Takes from `text` all that it can decide on, up to the value's end, and returns whether it has
  // reached that. With `is_last`, no more text will come.
  bool read(std::string_view& text, std::string& json, bool is_last = false);

 private:
  // Each returns whether it took anything.
  bool read_in_string(std::string_view& text, std::string& json, bool is_last);
  bool read_token(std::string_view& text, std::string& json, bool is_last);
  bool read_word(std::string_view& text, std::string& json, bool is_last);

  std::string_view quote_;  // What ends the string that it is in.
  std::string brackets_;    // Those that are open.
  bool wants_key_ = false;
  bool done_ = false;
};

}  // namespace hearth
