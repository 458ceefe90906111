#include "gateway/hub/cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <limits>

#include "common/base/digest.h"
#include "common/base/error.h"
#include "common/base/log.h"
#include "gateway/hub/names.h"

namespace hearth::hub {
namespace {

namespace fs = std::filesystem;

// Ours alone. huggingface_hub's "trees" must hold fields that Hearth does not collect.
constexpr const char* kListingsFolder = ".hearth";

std::string folder_name(std::string repo) {
  return "models--" + repo.replace(repo.find('/'), 1, "--");
}

std::string content_or_empty(const fs::path& path) {
  constexpr size_t kMaxBytes = size_t{64} << 20;
  try {
    return read_file(path, kMaxBytes);
  } catch (const Error&) {
    return {};
  }
}

[[noreturn]] void fail_to_write(const fs::path& path) {
  const int number = errno;
  const std::string action =
      fmt::format("cannot write {} (HF_HOME moves the cache)", path.string());
  errno = number;
  fail_errno(ErrorCode::kBadInput, action);
}

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  errno = error.value();
  if (error) fail_to_write(path);
}

void try_to_save(const fs::path& path, const std::string& content) {
  if (content_or_empty(path) == content) return;
  try {
    make_folder(path.parent_path());
    write_file_atomically(path, content);
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
}

}  // namespace

std::optional<uint64_t> size_on_disk(const fs::path& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  if (error) return std::nullopt;
  return size;
}

Listing list_folder(const fs::path& folder) {
  Listing listing;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (const std::optional<uint64_t> size = size_on_disk(entry.path()))
      listing[entry.path().filename().string()].size = *size;
  }
  return listing;
}

RepoCache::RepoCache(const fs::path& root, const std::string& repo)
    : folder_(root / folder_name(repo)), locks_(root / ".locks" / folder_name(repo)) {}

fs::path RepoCache::snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

fs::path RepoCache::blob(const std::string& etag) const { return folder_ / "blobs" / etag; }

fs::path RepoCache::partial_blob(const std::string& etag) const {
  return blob(etag + ".incomplete");
}

std::vector<std::string> RepoCache::commits() const {
  // Hearth lists only the main branch; other snapshots may be of any branch.
  std::multimap<fs::file_time_type, std::string, std::greater<>> newest_first;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder_ / kListingsFolder, error)) {
    newest_first.emplace(entry.last_write_time(error), entry.path().stem());
  }
  const std::string current(trim(content_or_empty(folder_ / "refs" / "main")));
  std::vector<std::string> commits;
  if (is_sha1(current)) commits.push_back(current);
  for (const auto& [time, commit] : newest_first) {
    if (is_sha1(commit) && commit != current) commits.push_back(commit);
  }
  return commits;
}

std::optional<Listing> RepoCache::saved_listing(const std::string& commit) const {
  for (const char* source : {kListingsFolder, "trees"}) {
    auto listing = parse_saved_listing(content_or_empty(folder_ / source / (commit + ".json")));
    if (listing) return listing;
  }
  return std::nullopt;
}

Listing RepoCache::guessed_listing(const std::string& commit) const {
  const fs::path folder = snapshot(commit);
  Listing listing;
  std::error_code error;
  for (const auto& entry : fs::recursive_directory_iterator(
           folder, fs::directory_options::skip_permission_denied, error)) {
    const std::string path = entry.path().lexically_relative(folder);
    if (entry.is_directory(error) || !is_safe_file_name(path)) continue;
    listing[path].size = size_on_disk(entry.path()).value_or(0);
  }
  const auto expect = [&](const char* path) {
    if (!fs::exists(folder_ / ".no_exist" / commit / path, error)) listing.try_emplace(path);
  };
  if (!has_tokenizer(listing)) expect("tokenizer.json");
  expect("tokenizer_config.json");
  return listing;
}

void RepoCache::save_listing(const std::string& commit, const Listing& listing) const {
  std::error_code ignored;  // Without this folder, `hf cache` calls the repository corrupt.
  fs::create_directories(folder_ / "snapshots", ignored);
  try_to_save(folder_ / kListingsFolder / (commit + ".json"), format_saved_listing(listing));
}

void RepoCache::set_main(const std::string& commit) const {
  try_to_save(folder_ / "refs" / "main", commit);
}

uint64_t RepoCache::prepare_for_writing() const {
  make_folder(folder_ / "blobs");
  make_folder(locks_);
  std::error_code error;
  const fs::space_info space = fs::space(folder_ / "blobs", error);
  // Some network file systems report no size at all.
  return error || space.capacity == 0 ? std::numeric_limits<uint64_t>::max() : space.available;
}

Descriptor RepoCache::lock(const std::string& etag, std::string_view label) const {
  return lock_file(locks_ / (etag + ".lock"),
                   fmt::format("waiting for another download of {}", label));
}

void RepoCache::link(const std::string& commit, const std::string& path,
                     const std::string& etag) const {
  const fs::path name = snapshot(commit) / path;
  make_folder(name.parent_path());
  unlink(name.c_str());
  const fs::path target = blob(etag).lexically_relative(name.parent_path());
  if (symlink(target.c_str(), name.c_str()) == 0) return;
  // exFAT and some shares have no links. There the snapshot holds the file itself.
  const bool no_links = errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS;
  if (!no_links || rename(blob(etag).c_str(), name.c_str()) != 0) fail_to_write(name);
}

}  // namespace hearth::hub
