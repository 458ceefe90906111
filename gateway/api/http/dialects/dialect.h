#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "gateway/api/http/json_body.h"
#include "gateway/api/http/message.h"
#include "gateway/api/service.h"

// A dialect is one way to ask for a generation over HTTP, and to write its answer and its errors.
namespace hearth::http {

// A generation, as one dialect writes it. Destroying it cancels that. It must not outlive the
// service. Not thread-safe.
class Answer {
 public:
  virtual ~Answer() = default;

  virtual bool streams() const = 0;
  virtual bool finished() const = 0;

  // Never waits, and gives nothing if there is no news. Otherwise: for a stream, events, perhaps
  // none; or else an empty string, until it finishes with the whole body. Throws if the generation
  // failed.
  virtual std::optional<std::string> advance() = 0;

  // What ends a stream that has failed.
  virtual std::string failure_event(const Failure& failure) = 0;

  virtual Usage usage() const = 0;  // So far.
};

struct Dialect {
  std::string_view path;
  // Reads the body into `query`, which says who asks, and begins it. What is malformed or not
  // supported is bad input that names the field. It may take as long as Service::begin(), and
  // throws as that does.
  std::unique_ptr<Answer> (*begin)(Service& service, const JsonField& body, Query query);
  ReplyJson (*write_error)(const Failure& failure);
};

// Null if no dialect has this path.
const Dialect* find_dialect(std::string_view path);

// Those of all dialects, for a message.
std::string dialect_paths();

// In the dialect of the request's path, or else in OpenAI's.
Reply error_reply(const Failure& failure, const RequestHead& request);

}  // namespace hearth::http
