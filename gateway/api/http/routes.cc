#include "gateway/api/http/routes.h"

#include <charconv>

#include "common/base/ascii.h"
#include "gateway/api/http/page.h"
#include "gateway/api/metrics.h"

namespace hearth::http {
namespace {

constexpr std::string_view kMetricsPath = "/metrics";

void require_method(const RequestHead& head, std::string_view method) {
  const bool reads = method == "GET";
  if (head.method == method || (reads && head.method == "HEAD")) return;
  throw Refusal(405, fmt::format("{:.80} takes {}, not {:.20}", head.path, method, head.method),
                fmt::format("Allow: {}\r\n", reads ? "GET, HEAD" : method));
}

// A browser lets any page post to loopback, but names the page's origin. That the origin equals the
// Host is not enough, since a site can make its own name resolve to loopback.
void refuse_web_pages(const RequestHead& head) {
  if (!head.origin) return;
  const std::string host = lower_case(head.host);
  const std::string origin = lower_case(*head.origin);
  if (origin == "http://" + host || origin == "https://" + host) {
    for (const std::string name : {"localhost", "127.0.0.1", "[::1]"}) {
      if (host == name || host.starts_with(name + ":")) return;
    }
  }
  throw Refusal(
      403,
      "a server without an API key refuses requests with a foreign Origin; see --allow-origin");
}

// A browser sends no key with it.
Reply answer_preflight(const RequestHead& head) {
  if (head.cors_headers.empty())
    throw Refusal(403, "this Origin is not allowed; see --allow-origin");
  return {.status = 204,
          .headers = fmt::format(
              "Access-Control-Allow-Methods: GET, POST\r\nAccess-Control-Allow-Headers: "
              "{}\r\nAccess-Control-Allow-Private-Network: true\r\nAccess-Control-Max-Age: 600\r\n",
              printable(head.requested_headers))};
}

size_t authenticate(const ApiKeys& keys, const RequestHead& head) {
  if (keys.empty() && head.cors_headers.empty()) refuse_web_pages(head);
  for (const std::string& authorization : {head.authorization, "Bearer " + head.api_key}) {
    if (const std::optional<size_t> key = keys.identify(authorization)) return *key;
  }
  throw Refusal(401, "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'",
                "WWW-Authenticate: Bearer\r\n");
}

ReplyJson model_card(std::string_view name, size_t context, std::time_t started) {
  return {{"id", name},
          {"object", "model"},
          {"created", started},
          {"owned_by", "hearth"},
          {"max_model_len", context}};
}

Reply answer_monitor(const Service& service, const RequestHead& head) {
  require_method(head, "GET");
  if (head.path == kMetricsPath) {
    return {.body = write_metrics(service.stats()), .media_type = kMetricsMediaType};
  }
  if (!service.ready()) {
    fail(ErrorCode::kUnavailable,
         "not ready: the model is loading, a worker is restarting or the server is stopping");
  }
  return {.body = write_body({{"status", "ok"}})};
}

TraceOrder read_trace_order(const RequestHead& head) {
  if (head.method != "GET") {
    throw Refusal(405, fmt::format("/trace takes GET, not {:.20}", head.method), "Allow: GET\r\n");
  }
  if (head.query.empty()) return {LiveTrace::kDefaultSeconds};
  constexpr std::string_view kKey = "seconds=";
  const std::string query = without_percent_escapes(head.query);
  TraceOrder order;
  if (query.starts_with(kKey)) {
    const char* end = query.data() + query.size();
    const auto number = std::from_chars(query.data() + kKey.size(), end, order.seconds);
    if (number.ec == std::errc() && number.ptr == end) return order;
  }
  bad_input("the query is '{}'; give only seconds, as in /trace?seconds=5", query.substr(0, 80));
}

}  // namespace

bool is_for_monitors(const RequestHead& head) {
  return head.path == "/health" || head.path == kMetricsPath;
}

std::string cors_headers(const Access& access, const RequestHead& head) {
  if (!head.origin || !access.origins.allows(*head.origin)) return {};
  return fmt::format("Access-Control-Allow-Origin: {}\r\nVary: Origin\r\n",
                     printable(*head.origin));
}

Route route(const Service& service, const RequestHead& head, std::time_t started) {
  if (head.method == "OPTIONS" && head.origin) return answer_preflight(head);
  if (is_for_monitors(head)) return answer_monitor(service, head);

  // The page holds nothing of this server, and asks for the key itself.
  if (std::optional<Reply> file = find_page_file(head.path)) {
    require_method(head, "GET");
    return *std::move(file);
  }

  const size_t key = authenticate(service.access().keys, head);
  if (head.path == "/stats") {
    require_method(head, "GET");
    return FiguresOrder();
  }
  if (head.path == "/trace") return read_trace_order(head);
  if (const Dialect* dialect = find_dialect(head.path)) {
    require_method(head, "POST");
    return Admission{dialect, key};
  }

  constexpr std::string_view kOneModel = "/v1/models/";
  const bool lists = head.path == "/v1/models" || head.path == kOneModel;
  if (!lists && !head.path.starts_with(kOneModel)) {
    throw Refusal(404, fmt::format("there is no {:.80}; this server has {}, /v1/models, /health, "
                                   "/metrics, /stats, /trace and a page at /",
                                   head.path, dialect_paths()));
  }
  require_method(head, "GET");
  const ServedModel& model = service.model();
  const ReplyJson card = model_card(model.name, model.loaded.plan().limits.context, started);
  if (lists)
    return Reply{.body = write_body({{"object", "list"}, {"data", ReplyJson::array({card})}})};
  const std::string id = without_percent_escapes(head.path.substr(kOneModel.size()));
  if (id != model.name) {
    throw Refusal(404, fmt::format("there is no model '{:.80}'; /v1/models names the one", id));
  }
  return Reply{.body = write_body(card)};
}

}  // namespace hearth::http
