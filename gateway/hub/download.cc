#include "gateway/hub/download.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <optional>
#include <type_traits>
#include <utility>

#include "common/base/error.h"
#include "common/base/log.h"
#include "gateway/hub/backoff.h"
#include "gateway/hub/names.h"
#include "gateway/hub/partial_blob.h"
#include "gateway/hub/progress.h"

namespace hearth::hub {
namespace {

constexpr std::string_view kLonger = "the file is longer than listed";

bool continues_at(const HttpResponse& response, uint64_t offset, uint64_t total) {
  const std::string range = response.header("content-range");
  return range.starts_with(fmt::format("bytes {}-", offset)) &&
         range.ends_with(fmt::format("/{}", total));
}

// The first `wanted` bytes of a file, and where they collect. `Store` is a PartialBlob or a string.
template <typename Store>
struct Prefix {
  const std::string& path;
  uint64_t total;
  uint64_t wanted;
  Store& held;
};

// One attempt at the next range that is lacking. An answer that may be of another file drops all.
template <typename Store>
HttpResponse receive_range(const Downloader& from, const Prefix<Store>& prefix,
                           std::optional<Progress>& progress) {
  constexpr int kRangeNotSatisfiable = 416;
  constexpr bool kIsDownload = std::is_same_v<Store, PartialBlob>;
  Store& held = prefix.held;
  const uint64_t first = held.size();
  const uint64_t end = first + std::min(prefix.wanted - first, from.options.range_bytes);
  bool started = false;
  std::string misfit;
  const auto start = [&](const HttpResponse& response) {
    if (response.status == 200) {
      // A proxy's sign-in page must neither pass for the file nor cost the bytes that are held.
      const uint64_t length = parse_count(response.header("content-length")).value_or(prefix.total);
      if (length != prefix.total) {
        misfit = length > prefix.total ? kLonger : "the file is shorter than listed";
        return false;
      }
      if (held.size() > 0) held.clear();
      progress.reset();
    } else if (!continues_at(response, held.size(), prefix.total)) {
      misfit = "the answer has the wrong Content-Range";
      held.clear();
      return false;
    }
    if (kIsDownload && !progress) progress.emplace(held.size(), prefix.total);
    return true;
  };
  const auto take = [&](const HttpResponse& response, std::string_view piece) {
    if (!std::exchange(started, true) && !start(response)) return false;
    if (piece.size() > prefix.total - held.size()) {
      misfit = kLonger;
      held.clear();
      return false;
    }
    const std::string_view needed = piece.substr(0, prefix.wanted - held.size());
    held.append(needed);
    if (progress) progress->update(held.size());
    return needed.size() == piece.size();  // Hangs up on a server that ignores the range.
  };
  HttpResponse response = from.client.read_file(from.commit, prefix.path, {first, end - 1}, take);
  if (response.status == kRangeNotSatisfiable) {
    held.clear();
  } else if (!misfit.empty()) {
    response.failure = misfit;
  } else if (response.has_content() && response.failure.empty() &&
             held.size() < (response.status == 200 ? prefix.wanted : first + 1)) {
    response.failure = "the answer ended early";
    // It may have been a page of unstated length, and no checksum guards a header.
    if (!kIsDownload && response.status == 200) held.clear();
  }
  return response;
}

template <typename Store>
void fill(const Downloader& from, const Prefix<Store>& prefix) {
  Backoff backoff(from.options, prefix.path, from.options.retries);
  // Only new ground earns more retries, or a server that never resumes could keep us for ever.
  uint64_t furthest = prefix.held.size();
  std::optional<Progress> progress;
  while (prefix.held.size() < prefix.wanted) {
    const HttpResponse response = receive_range(from, prefix, progress);
    if (prefix.held.size() == prefix.wanted) return;
    if (prefix.held.size() > furthest) backoff.reset();
    furthest = std::max<uint64_t>(furthest, prefix.held.size());
    if (response.has_content() && response.failure.empty()) continue;
    progress.reset();  // Its bar makes way for the log.
    backoff.after_failure(response);
  }
}

void download_blob(const Downloader& from, const std::string& path, const RepoFile& file,
                   const std::string& label) {
  const std::filesystem::path partial_path = from.cache.partial_blob(file.etag);
  const uint64_t held = size_on_disk(partial_path).value_or(0);
  log::info("downloading {} ({}{})", label, format_bytes(file.size),
            held > 0 ? ", resuming at " + format_bytes(held) : "");
  PartialBlob partial(partial_path, file);
  const Prefix<PartialBlob> whole{path, file.size, file.size, partial};
  fill(from, whole);
  if (partial.finish(from.cache.blob(file.etag))) return;

  // Once more, as the damage may have been in the part on disk. A third time would not help.
  log::warn("{} fails its checksum; starting again", label);
  fill(from, whole);
  if (partial.finish(from.cache.blob(file.etag))) return;
  fail(ErrorCode::kUnavailable, "{} failed its checksum twice; check HF_ENDPOINT and any proxy",
       label);
}

void check_room(const Downloader& from, const Listing& files) {
  const uint64_t available = from.cache.prepare_for_writing();
  uint64_t needed = 0;
  for (const auto& [path, file] : files) {
    if (size_on_disk(from.cache.blob(file.etag)) == file.size) continue;
    const uint64_t held = size_on_disk(from.cache.partial_blob(file.etag)).value_or(0);
    const uint64_t lacking = file.size - std::min(held, file.size);
    needed += std::min(lacking, std::numeric_limits<uint64_t>::max() - needed);
  }
  if (needed > available) {
    fail(ErrorCode::kExhausted,
         "not enough disk space for {}: it needs {} and {} has {} free; make room, or set HF_HOME",
         from.client.repo(), format_bytes(needed), from.options.cache.string(),
         format_bytes(available));
  }
}

}  // namespace

void Downloader::read_head(const std::string& path, uint64_t end, uint64_t ahead,
                           std::string& head) const {
  const uint64_t size = listing.at(path).size;
  if (end > size) bad_input("{}/{} is truncated: it has only {} bytes", client.repo(), path, size);
  if (end > head.size())
    fill(*this, Prefix<std::string>{path, size, end + std::min(ahead, size - end), head});
}

void Downloader::check_gguf(const std::string& path) const {
  const RepoFile& file = listing.at(path);
  if (!options.check_gguf || size_on_disk(cache.snapshot(commit) / path) == file.size) return;
  if (!file.etag.empty() && size_on_disk(cache.blob(file.etag)) == file.size) return;

  const std::string name = client.repo() + '/' + path;
  std::string head;
  const auto read = [&](uint64_t offset, std::span<std::byte> out) {
    const uint64_t end = offset + out.size();
    // Doubling keeps the requests few, and the bytes linear if each answer starts the file again.
    read_head(path, end, end, head);
    std::memcpy(out.data(), head.data() + offset, out.size());
  };
  options.check_gguf({name, file.size, read});
}

void Downloader::fetch(std::span<const std::string> paths) const {
  const std::filesystem::path snapshot = cache.snapshot(commit);
  Listing missing;
  for (const std::string& path : paths) {
    RepoFile file = listing.at(path);
    if (size_on_disk(snapshot / path) == file.size) continue;
    if (file.etag.empty()) file.etag = client.file_etag(commit, path);
    missing[path] = std::move(file);
  }
  if (missing.empty()) return;

  check_room(*this, missing);
  for (const auto& [path, file] : missing) {
    const std::string label = client.repo() + '/' + path;
    const Descriptor lock = cache.lock(file.etag, label);
    if (size_on_disk(snapshot / path) == file.size) continue;
    if (size_on_disk(cache.blob(file.etag)) != file.size) download_blob(*this, path, file, label);
    cache.link(commit, path, file.etag);
  }
}

}  // namespace hearth::hub
