#include "gateway/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <exception>

#include "common/base/ascii.h"
#include "common/base/error.h"
#include "gateway/hub/names.h"

namespace hearth::hub {
namespace {

// What libcurl's callbacks share during one request.
struct Transfer {
  BodySink sink;
  std::chrono::milliseconds stall_timeout;
  HttpResponse response;
  std::chrono::steady_clock::time_point last_heard = std::chrono::steady_clock::now();
  size_t unused_bytes = 0;
  std::exception_ptr exception;

  // Headers, redirects' bodies and error pages are small; an endless one is cut off.
  bool tolerate(size_t bytes) { return (unused_bytes += bytes) < (1 << 20); }

  bool take_header(std::string_view line) {
    if (line.starts_with("HTTP/")) {
      response.status = parse_count(line.substr(line.find(' ') + 1, 3)).value_or(0);
      response.headers.clear();
    } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      const std::string name = lower_case(line.substr(0, colon));
      std::string& value = response.headers[name];
      // Of the headers that we read, only these are lists, which may come in several lines.
      if (name != "link" && name != "ratelimit") value.clear();
      if (!value.empty()) value += ',';
      value += trim(line.substr(colon + 1));
    }
    return tolerate(line.size());
  }

  bool take_body(std::string_view piece) {
    return response.has_content() ? sink(response, piece) : tolerate(piece.size());
  }
};

// Exceptions must not unwind through C.
template <bool (Transfer::*Take)(std::string_view)>
size_t on_bytes(char* bytes, size_t /*one*/, size_t count, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  try {
    const bool more = (transfer.*Take)({bytes, count});
    transfer.last_heard = std::chrono::steady_clock::now();
    return more ? count : 0;
  } catch (...) {
    transfer.exception = std::current_exception();
    return 0;
  }
}

int abort_if_stalled(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  const Transfer& transfer = *static_cast<Transfer*>(context);
  return std::chrono::steady_clock::now() - transfer.last_heard > transfer.stall_timeout;
}

void* open_curl() {
  // A static runs it once: before libcurl 7.84 it is not thread-safe.
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) fail(ErrorCode::kInternal, "cannot start libcurl");
  return curl;
}

bool is_redirect(int status) {
  return (status >= 301 && status <= 303) || status == 307 || status == 308;
}

}  // namespace

std::string HttpResponse::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string HttpResponse::explanation() const {
  const std::string message = header("x-error-message");
  return message.empty() ? "" : fmt::format(" ({:.400})", printable(message));
}

HttpClient::HttpClient(const HubOptions& options, std::string trusted_origin)
    : options_(options),
      trusted_origin_(std::move(trusted_origin)),
      token_(options.token),
      curl_(open_curl(), curl_easy_cleanup) {
  if (!std::ranges::all_of(options.token, [](char c) { return c > ' ' && c <= '~'; })) {
    bad_input("the hub token holds spaces or other stray characters; check HF_TOKEN");
  }
}

// Redirects are followed here, since libcurl before 7.83 passes credentials on to other ports.
HttpResponse HttpClient::send(HttpRequest request, BodySink sink) {
  constexpr int kMaxRedirects = 10;
  for (int redirects = 0;; ++redirects) {
    HttpResponse response = exchange(request, sink);
    if (!is_redirect(response.status) || !response.failure.empty()) return response;
    if (request.head_only && response.headers.contains("x-linked-etag")) return response;
    if (redirects == kMaxRedirects) {
      fail(ErrorCode::kUnavailable, "{} redirects too many times", request.url.origin);
    }
    std::optional<Url> next = parse_url(response.header("location"), &request.url);
    if (!next) {
      fail(ErrorCode::kUnavailable, "{} redirects to what is not an http or https address",
           request.url.origin);
    }
    request.url = std::move(*next);
  }
}

HttpResponse HttpClient::exchange(const HttpRequest& request, BodySink sink) {
  Transfer transfer{sink, options_.stall_timeout, {request.url}};
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_URL, request.url.text.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "hearth");
  curl_easy_setopt(curl, CURLOPT_NOBODY, long{request.head_only});
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 18);
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, static_cast<long>(request.time_limit.count()));
#if LIBCURL_VERSION_NUM >= 0x075700
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);  // A timeout does not wait for a hung DNS query.
#endif
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, &on_bytes<&Transfer::take_header>);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &on_bytes<&Transfer::take_body>);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, &abort_if_stalled);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  if (!options_.ca_bundle.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, options_.ca_bundle.c_str());
  }
  if (request.range) {
    const std::string range = fmt::format("{}-{}", request.range->first, request.range->last);
    curl_easy_setopt(curl, CURLOPT_RANGE, range.c_str());
  }
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(nullptr, curl_slist_free_all);
  if (sends_token_to(request.url)) {
    headers.reset(curl_slist_append(nullptr, ("Authorization: Bearer " + token_).c_str()));
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  }

  const CURLcode result = curl_easy_perform(curl);
  curl_easy_reset(curl);  // Forgets `transfer` and the token, and keeps the connections.
  if (transfer.exception) std::rethrow_exception(transfer.exception);
  if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE) {
    fail(ErrorCode::kUnavailable,
         "cannot verify {}: {}; install ca-certificates, or check SSL_CERT_FILE and CURL_CA_BUNDLE",
         request.url.origin, curl_easy_strerror(result));
  }
  if (result == CURLE_ABORTED_BY_CALLBACK) {
    transfer.response.failure = "the connection stalled";
  } else if (result != CURLE_OK) {
    transfer.response.failure = curl_easy_strerror(result);
  }
  return std::move(transfer.response);
}

}  // namespace hearth::hub
