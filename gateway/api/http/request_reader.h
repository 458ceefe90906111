#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "gateway/api/http/message.h"

namespace hearth::http {

// Parses one request as its bytes arrive. What is malformed or too large throws. Not thread-safe.
class RequestReader {
 public:
  static constexpr size_t kHeadBytes = size_t{32} << 10;

  explicit RequestReader(size_t max_body_bytes);
  ~RequestReader();

  // Each removes what it has used from `input`, and says whether its part is complete.
  bool read_head(std::string& input);
  bool read_body(std::string& input);

  bool done() const;
  const RequestHead& head() const;
  std::string& body();

 private:
  class Parser;
  std::unique_ptr<Parser> parser_;
};

}  // namespace hearth::http
