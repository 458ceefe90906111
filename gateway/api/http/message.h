#pragma once

#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

// HTTP messages, as far as this API needs them. Plain values.
namespace hearth::http {

struct RequestHead {
  std::string method;
  std::string path;   // Without the query.
  std::string query;  // Without the question mark.
  std::string host;
  std::string authorization;
  std::string api_key;  // Anthropic's clients send it in a header of that name.
  std::optional<std::string> origin;
  std::string requested_headers;  // In a preflight.
  std::string cors_headers;       // For the reply, each with its line end.
  bool is_old = false;            // HTTP/1.0, which knows no chunks.
  bool keep_alive = false;
  bool expects_continue = false;
};

// For a status that no ErrorCode stands for.
class Refusal : public std::runtime_error {
 public:
  Refusal(int status, const std::string& message, std::string headers = {})
      : std::runtime_error(message), status_(status), headers_(std::move(headers)) {}

  int status() const { return status_; }
  const std::string& headers() const { return headers_; }

 private:
  int status_;
  std::string headers_;
};

inline constexpr std::string_view kJson = "application/json";
inline constexpr std::string_view kEvents = "text/event-stream; charset=utf-8";

struct Reply {
  int status = 200;
  std::string body;
  std::string headers;  // Further ones, each with its line end.
  std::string_view media_type = kJson;
};

// Why a request has failed, for a dialect to write.
struct Failure {
  int status = 500;
  std::string headers;  // Further ones, each with its line end.
  std::string message;
  std::string_view code;             // A literal, for programs to match.
  std::optional<std::string> field;  // Of the request, if one is to blame.
  std::string cause;                 // For the log.

  static Failure of(const std::exception& exception);
};

// The rest gives bytes to send.
std::string frame_reply(const Reply& reply, const RequestHead& request);
std::string frame_stream_start(std::string_view media_type, const RequestHead& request);
std::string frame_piece(std::string_view piece, bool last, const RequestHead& request);

// One server-sent event. `data` is one line.
std::string event(std::string_view data);
std::string event(std::string_view name, std::string_view data);

}  // namespace hearth::http
