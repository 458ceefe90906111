#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "gateway/hub/http.h"
#include "gateway/hub/hub.h"
#include "gateway/hub/listing.h"

namespace hearth::hub {

// The hub's API for one repository. Not thread-safe. Borrows `options`.
class RepoClient {
 public:
  enum class Patience { kRetry, kOneBriefAttempt };

  RepoClient(const HubOptions& options, std::string repo);

  const std::string& repo() const { return repo_; }

  std::string main_commit(Patience patience);
  Listing list_files(const std::string& commit);

  // For when the listing has no checksum. A gated repository may hide them, and refuses this.
  std::string file_etag(const std::string& commit, const std::string& path);

  // One attempt at a range of the file. A refusal throws; other failures are returned.
  HttpResponse read_file(const std::string& commit, const std::string& path, ByteRange range,
                         BodySink sink);

 private:
  Url url_of(std::string_view path) const;
  Url file_url(const std::string& commit, const std::string& path) const;
  HttpResponse ask(const HttpRequest& request, int retries, std::string& body);
  HttpResponse send(const HttpRequest& request, BodySink sink);
  void throw_if_refused(const HttpResponse& response) const;
  [[noreturn]] void reject_answer(std::string_view expected) const;

  const HubOptions& options_;
  std::string repo_;
  Url endpoint_;
  HttpClient http_;
  std::optional<std::string> token_rejection_;  // What to tell the user, once it has happened.
};

}  // namespace hearth::hub
