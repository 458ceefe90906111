#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/function_ref.h"
#include "gateway/hub/hub.h"
#include "gateway/hub/url.h"

namespace hearth::hub {

struct ByteRange {
  uint64_t first = 0;
  uint64_t last = 0;  // Inclusive.
};

struct HttpRequest {
  Url url;
  bool head_only = false;
  std::optional<ByteRange> range;
  std::chrono::milliseconds time_limit{0};  // 0: only a stall ends it.
};

struct HttpResponse {
  Url url;         // After redirects.
  int status = 0;  // 0 if no answer came.
  std::map<std::string, std::string, std::less<>> headers;
  std::string failure;  // Why the answer is missing or cut short.

  // `name` is in lower case. Empty if absent.
  std::string header(std::string_view name) const;
  // The server's X-Error-Message, after a space and in parentheses, to go into a message. Or empty.
  std::string explanation() const;
  bool has_content() const { return status == 200 || status == 206; }
};

// Takes the body of a response that has content, piece by piece. Returns false to hang up.
using BodySink = FunctionRef<bool(const HttpResponse& response, std::string_view piece)>;

// Requests over reused connections. Not thread-safe. Borrows `options`.
class HttpClient {
 public:
  // The token goes to `trusted_origin` and nowhere else.
  HttpClient(const HubOptions& options, std::string trusted_origin);

  // One attempt, following redirects. Throws only what another attempt would not cure, and
  // whatever `sink` throws. A HEAD stops at the redirect that describes a large file.
  HttpResponse send(HttpRequest request, BodySink sink);

  bool sends_token_to(const Url& url) const {
    return !token_.empty() && url.origin == trusted_origin_;
  }
  void forget_token() { token_.clear(); }

 private:
  HttpResponse exchange(const HttpRequest& request, BodySink sink);

  const HubOptions& options_;
  std::string trusted_origin_;
  std::string token_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

}  // namespace hearth::hub
