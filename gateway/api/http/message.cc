#include "gateway/api/http/message.h"

#include "common/base/bad_field.h"
#include "gateway/api/request_log.h"

namespace hearth::http {
namespace {

struct StatusNames {
  std::string_view reason;
  std::string_view code;
};

StatusNames names_of(int status) {
  switch (status) {
    case 200: return {"OK", ""};
    case 400: return {"Bad Request", "invalid_request"};
    case 401: return {"Unauthorized", "invalid_api_key"};
    case 403: return {"Forbidden", "foreign_origin"};
    case 404: return {"Not Found", "not_found"};
    case 405: return {"Method Not Allowed", "method_not_allowed"};
    case 408: return {"Request Timeout", "request_timeout"};
    case 413: return {"Content Too Large", "request_too_large"};
    case 429: return {"Too Many Requests", "rate_limit_exceeded"};
    case 431: return {"Request Header Fields Too Large", "header_too_large"};
    case 503: return {"Service Unavailable", "unavailable"};
    default: return {"Internal Server Error", "internal_error"};
  }
}

int status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::kBadInput: return 400;
    case ErrorCode::kExhausted: return 429;
    case ErrorCode::kUnavailable:
    case ErrorCode::kCancelled: return 503;
    case ErrorCode::kInternal: break;
  }
  return 500;
}

std::string usual_headers(const RequestHead& request) {
  return request.cors_headers + (request.keep_alive ? "" : "Connection: close\r\n");
}

}  // namespace

Failure Failure::of(const std::exception& exception) {
  const Error error = to_error(exception);
  Failure failure{.status = status_of(error.code()), .message = error.what()};
  const auto* refusal = dynamic_cast<const Refusal*>(&exception);
  if (refusal != nullptr)
    failure = {refusal->status(), refusal->headers(), printable(refusal->what())};
  if (failure.status == 429 || failure.status == 503) failure.headers += "Retry-After: 1\r\n";
  failure.code = names_of(failure.status).code;
  failure.cause = refusal != nullptr ? std::string(failure.code) : RequestLog::cause_of(exception);
  if (const auto* blamed = dynamic_cast<const BadField*>(&exception)) {
    failure.field = blamed->field();
    if (!blamed->cause().empty()) failure.code = blamed->cause();
  }
  return failure;
}

std::string frame_reply(const Reply& reply, const RequestHead& request) {
  if (reply.status == 204)
    return fmt::format("HTTP/1.1 204 No Content\r\n{}{}\r\n", reply.headers,
                       usual_headers(request));
  return fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\n{}{}\r\n{}",
                     reply.status, names_of(reply.status).reason, reply.media_type,
                     reply.body.size(), reply.headers, usual_headers(request),
                     request.method == "HEAD" ? std::string_view() : reply.body);
}

std::string frame_stream_start(std::string_view media_type, const RequestHead& request) {
  // Without the last of these, nginx would hold the pieces back.
  return fmt::format(
      "HTTP/1.1 200 OK\r\nContent-Type: {}\r\n"
      "Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n{}{}\r\n",
      media_type, request.is_old ? "" : "Transfer-Encoding: chunked\r\n", usual_headers(request));
}

std::string frame_piece(std::string_view piece, bool last, const RequestHead& request) {
  if (request.is_old) return std::string(piece);
  std::string bytes = piece.empty() ? "" : fmt::format("{:x}\r\n{}\r\n", piece.size(), piece);
  if (last) bytes += "0\r\n\r\n";
  return bytes;
}

std::string event(std::string_view data) { return fmt::format("data: {}\n\n", data); }

std::string event(std::string_view name, std::string_view data) {
  return fmt::format("event: {}\n{}", name, event(data));
}

}  // namespace hearth::http
