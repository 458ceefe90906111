#pragma once

#include <ctime>
#include <variant>

#include "gateway/api/http/dialects/dialect.h"
#include "gateway/api/http/message.h"
#include "gateway/api/service.h"

namespace hearth::http {

// A request that may generate, once its body has come.
struct Admission {
  const Dialect* dialect = nullptr;
  size_t key = 0;
};

struct TraceOrder {
  double seconds = 0;
};

struct FiguresOrder {};

// For /health and /metrics, which need no key, and are needed most when the server is full.
bool is_for_monitors(const RequestHead& head);

// What lets a page of an allowed origin read the reply. Empty for any other request.
std::string cors_headers(const Access& access, const RequestHead& head);

using Route = std::variant<Reply, Admission, TraceOrder, FiguresOrder>;

// Decides from the head alone, so that a stranger's body is never kept. Quick. Throws to refuse.
Route route(const Service& service, const RequestHead& head, std::time_t started);

}  // namespace hearth::http
