#include "gateway/hub/client.h"

#include "common/base/ascii.h"
#include "common/base/digest.h"
#include "common/base/error.h"
#include "common/base/log.h"
#include "gateway/hub/backoff.h"
#include "gateway/hub/names.h"

namespace hearth::hub {
namespace {

Url parse_endpoint(const std::string& text) {
  std::optional<Url> url = parse_url(text);
  if (!url)
    bad_input("HF_ENDPOINT must be an http or https address, such as https://huggingface.co");
  while (url->text.ends_with('/')) url->text.pop_back();
  return std::move(*url);
}

// The target in `<URL>; rel="next"`, or an empty string.
std::string next_link(std::string_view links) {
  for (size_t open = links.find('<'); open != std::string_view::npos;) {
    const size_t close = links.find('>', open);
    if (close == std::string_view::npos) break;
    const size_t following = links.find('<', close);
    std::string parameters = lower_case(links.substr(close, following - close));
    std::erase(parameters, '"');
    if (parameters.find("rel=next") != std::string::npos) {
      return std::string(links.substr(open + 1, close - open - 1));
    }
    open = following;
  }
  return {};
}

}  // namespace

RepoClient::RepoClient(const HubOptions& options, std::string repo)
    : options_(options),
      repo_(std::move(repo)),
      endpoint_(parse_endpoint(options.endpoint)),
      http_(options, endpoint_.origin) {}

std::string RepoClient::main_commit(Patience patience) {
  const bool brief = patience == Patience::kOneBriefAttempt;
  HttpRequest request{url_of(fmt::format("api/models/{}/revision/main", repo_))};
  if (brief) request.time_limit = options_.update_timeout;
  std::string body;
  ask(request, brief ? 0 : options_.retries, body);
  std::optional<std::string> commit = parse_commit(body);
  if (!commit) reject_answer("commit id");
  return std::move(*commit);
}

Listing RepoClient::list_files(const std::string& commit) {
  constexpr int kMaxPages = 200;  // The hub allows about 100,000 files, at 1,000 a page.
  Listing listing;
  std::optional<Url> url =
      url_of(fmt::format("api/models/{}/tree/{}?recursive=true", repo_, commit));
  for (int page = 0; url && page < kMaxPages; ++page) {
    std::string body;
    const HttpResponse response = ask({*url}, options_.retries, body);
    if (!add_tree_page(body, listing)) break;
    const std::string next = next_link(response.header("link"));
    if (next.empty()) return listing;
    url = parse_url(next, &response.url);
  }
  reject_answer("list of files");
}

std::string RepoClient::file_etag(const std::string& commit, const std::string& path) {
  std::string no_body;
  const HttpResponse response =
      ask({.url = file_url(commit, path), .head_only = true}, options_.retries, no_body);
  const bool large = response.headers.contains("x-linked-etag");
  std::string etag = response.header(large ? "x-linked-etag" : "etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  if (!is_sha1(etag) && !is_sha256(etag)) reject_answer("checksum of " + path);
  return etag;
}

HttpResponse RepoClient::read_file(const std::string& commit, const std::string& path,
                                   ByteRange range, BodySink sink) {
  return send({.url = file_url(commit, path), .range = range}, sink);
}

Url RepoClient::url_of(std::string_view path) const {
  return {fmt::format("{}/{}", endpoint_.text, path), endpoint_.origin};
}

Url RepoClient::file_url(const std::string& commit, const std::string& path) const {
  return url_of(fmt::format("{}/resolve/{}/{}", repo_, commit, escape_path(path)));
}

HttpResponse RepoClient::ask(const HttpRequest& request, int retries, std::string& body) {
  constexpr size_t kMaxBodyBytes = size_t{32} << 20;
  Backoff backoff(options_, repo_, retries);
  while (true) {
    body.clear();
    HttpResponse response = send(request, [&](const HttpResponse&, std::string_view piece) {
      if (body.append(piece).size() > kMaxBodyBytes) reject_answer("description");
      return true;
    });
    // A redirect gets this far only as the answer to a HEAD.
    if (response.failure.empty() && response.status >= 200 && response.status < 400)
      return response;
    backoff.after_failure(response);
  }
}

// The hub answers 401 to a token that has expired or been revoked, even for a public model.
HttpResponse RepoClient::send(const HttpRequest& request, BodySink sink) {
  HttpResponse response = http_.send(request, sink);
  if (response.status == 401 && http_.sends_token_to(response.url)) {
    token_rejection_ =
        fmt::format("{} rejects your token{}", endpoint_.origin, response.explanation());
    http_.forget_token();
    response = http_.send(request, sink);
    const bool checks_for_update = request.time_limit.count() > 0;  // That prints nothing.
    if (response.status / 100 != 4 && !checks_for_update) {
      log::warn("{}; going on without it", *token_rejection_);
    }
  }
  throw_if_refused(response);
  return response;
}

void RepoClient::throw_if_refused(const HttpResponse& response) const {
  const int status = response.status;
  if ((status < 401 || status > 404) && status != 410 && status != 451) return;
  const std::string code = response.header("x-error-code");
  // A CDN refuses a link that has expired, and the next attempt gets a new one.
  if (response.url.origin != endpoint_.origin && code.empty()) return;

  const std::string why = response.explanation();
  if (code == "EntryNotFound" || code == "RevisionNotFound") {
    bad_input("{} lacks the revision or file asked for: {}{}", repo_, code, why);
  }
  if (token_rejection_ && status == 401) {
    bad_input("{}, and {}: put a new one in HF_TOKEN or log in again", *token_rejection_,
              code == "GatedRepo" ? repo_ + " is gated"
                                  : "has no public model " + repo_ + " to give without one");
  }
  const std::string_view token_advice =
      options_.token.empty() ? "set HF_TOKEN" : "check that HF_TOKEN is valid and may read it";
  if (code == "GatedRepo") {
    bad_input("{0} is gated{1}: accept its terms on the hub's page for {0}, and {2}", repo_, why,
              token_advice);
  }
  if (status == 403) {
    bad_input("{} denies access to {}{}; {}", endpoint_.origin, repo_, why, token_advice);
  }
  if (status != 401 && status != 404) {
    bad_input("{} refuses to send {}: HTTP {}{}", endpoint_.origin, repo_, status, why);
  }
  // To a stranger the hub answers 401 for both, so as not to reveal private names.
  bad_input("{} was not found, on disk or at {}{}: check the name, or if it is private, {}", repo_,
            endpoint_.origin, why, token_advice);
}

void RepoClient::reject_answer(std::string_view expected) const {
  fail(ErrorCode::kUnavailable, "{} gave no valid {} for {}; check HF_ENDPOINT and any proxy",
       endpoint_.origin, expected, repo_);
}

}  // namespace hearth::hub
