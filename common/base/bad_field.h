#pragma once

#include <stdexcept>
#include <string_view>

#include "common/base/error.h"

namespace hearth {

// Bad input that one field of a request or a file is to blame for.
class BadField : public Error {
 public:
  // `cause` is a literal: an error code for programs to match, or empty.
  BadField(std::string_view field, std::string_view message, std::string_view cause = {})
      : Error(ErrorCode::kBadInput, message), field_(printable(field)), cause_(cause) {}

  std::string_view field() const { return field_.what(); }
  std::string_view cause() const { return cause_; }

 private:
  std::runtime_error field_;  // A string that is copied without throwing.
  std::string_view cause_;
};

template <typename... Args>
[[noreturn]] void bad_field(std::string_view field, fmt::format_string<Args...> format,
                            Args&&... args) {
  throw BadField(field, fmt::format(format, std::forward<Args>(args)...));
}

// Returns what `check` does. Bad input that it throws is blamed on `field`.
template <typename Check>
auto blaming(std::string_view field, const Check& check) {
  try {
    return check();
  } catch (const BadField& error) {
    throw BadField(field, error.what(), error.cause());
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kBadInput) throw;
    throw BadField(field, error.what());
  }
}

}  // namespace hearth
