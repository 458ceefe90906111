#include "gateway/hub/cached_models.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "common/base/ascii.h"
#include "common/base/error.h"
#include "gateway/hub/cache.h"
#include "gateway/hub/gguf_choice.h"
#include "gateway/hub/selection.h"

namespace hearth::hub {
namespace {

namespace fs = std::filesystem;

// Links count, and are not followed.
std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code ignored;
  for (const auto& entry : fs::recursive_directory_iterator(
           folder, fs::directory_options::skip_permission_denied, ignored)) {
    if (!fs::is_directory(entry.symlink_status(ignored))) files.push_back(entry.path());
  }
  return files;
}

uint64_t own_bytes(std::span<const fs::path> files) {
  uint64_t bytes = 0;
  std::error_code ignored;
  for (const fs::path& file : files)
    bytes += fs::is_symlink(file, ignored) ? 0 : size_on_disk(file).value_or(0);
  return bytes;
}

// A GGUF stays in the revision that it was downloaded from, so each is looked at.
void add_models_of(const std::string& repo, const RepoCache& cache,
                   std::span<const std::string> commits, std::vector<CachedModel>& models) {
  std::set<std::string> seen;
  for (const std::string& commit : commits) {
    const Listing present = cache.guessed_listing(commit);
    const fs::path snapshot = cache.snapshot(commit);
    if (is_folder_model(present) && seen.insert("").second) {
      CachedModel& model = models.emplace_back(CachedModel{repo, snapshot});
      for (const auto& [path, file] : present) model.bytes += is_gguf_name(path) ? 0 : file.size;
    }
    // Tags must tell it from the files that were not downloaded, too.
    for (const GgufModel& gguf : list_gguf_models(cache.saved_listing(commit).value_or(present))) {
      const bool is_here = std::ranges::all_of(gguf.parts, [&](const std::string& part) {
        return size_on_disk(snapshot / part).has_value();
      });
      if (is_here && seen.insert(gguf.parts[0]).second)
        models.push_back({repo + ":" + gguf.tag, snapshot / gguf.parts[0], gguf.bytes});
    }
  }
}

// Of any branch, whoever downloaded them.
std::vector<std::string> all_commits(const RepoCache& cache) {
  std::vector<std::string> commits;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(cache.folder() / "snapshots", ignored))
    commits.push_back(entry.path().filename());
  std::ranges::sort(commits);
  return commits;
}

// The files in the snapshots. A download may settle for the nearest tag, but a removal must not.
std::vector<fs::path> files_named(const ModelName& name, const RepoCache& cache) {
  const std::string wanted = lower_case(name.tag);
  const auto is_named = [&](const std::string& path) {
    return lower_case(path) == wanted + ".gguf";
  };
  std::set<std::string> first_parts, tags;
  std::vector<fs::path> files;
  for (const std::string& commit : all_commits(cache)) {
    const Listing present = cache.guessed_listing(commit);
    std::vector<GgufModel> models = list_gguf_models(cache.saved_listing(commit).value_or(present));
    // Such as an MTP head, which is no model.
    for (const auto& [path, file] : present) {
      const auto holds_it = [&](const GgufModel& gguf) {
        return std::ranges::count(gguf.parts, path) > 0;
      };
      if (is_gguf_name(path) && std::ranges::none_of(models, holds_it))
        models.push_back({path.substr(0, path.rfind('.')), {path}});
    }
    for (const GgufModel& gguf : models) {
      const bool is_wanted =
          lower_case(gguf.tag) == wanted || std::ranges::any_of(gguf.parts, is_named);
      for (const std::string& part : gguf.parts) {
        if (!present.contains(part)) continue;
        tags.insert(":" + gguf.tag);
        if (!is_wanted) continue;
        first_parts.insert(gguf.parts[0]);
        files.push_back(cache.snapshot(commit) / part);
      }
    }
  }
  if (files.empty())
    bad_input("{}:{} is not in the cache, which has {}", name.repo, name.tag,
              tags.empty() ? "no GGUF file of it" : fmt::format("{}", fmt::join(tags, ", ")));
  if (first_parts.size() > 1)
    bad_input(":{} matches several files; give one's whole name as the tag, without .gguf: {}",
              name.tag, fmt::join(first_parts, ", "));
  return files;
}

}  // namespace

std::vector<CachedModel> list_cached_models(const fs::path& cache) {
  constexpr std::string_view kStart = "models--";
  std::vector<CachedModel> models;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(cache, ignored)) {
    std::string repo = entry.path().filename();
    const size_t mark = repo.find("--", kStart.size());
    if (!repo.starts_with(kStart) || mark == std::string::npos) continue;
    repo = repo.replace(mark, 2, "/").substr(kStart.size());
    if (!parse_model_name(repo)) continue;
    const RepoCache one(cache, repo);
    add_models_of(repo, one, one.commits(), models);
  }
  std::ranges::sort(models, {}, &CachedModel::name);
  return models;
}

Removal plan_removal(const fs::path& cache, const ModelName& name) {
  const RepoCache repo(cache, name.repo);
  std::error_code ignored;
  if (cache.empty() || !fs::exists(repo.folder(), ignored))
    bad_input("{} is not in the cache; `hearth list` shows what is", name.repo);
  Removal removal;
  if (name.tag.empty()) {
    if (fs::is_symlink(repo.folder(), ignored))
      bad_input("{} is a link to {}; delete that folder yourself", repo.folder().string(),
                fs::weakly_canonical(repo.folder(), ignored).string());
    removal.shown = removal.paths = {repo.folder()};
    removal.bytes = own_bytes(files_under(repo.folder()));
    add_models_of(name.repo, repo, all_commits(repo), removal.models);
    return removal;
  }

  removal.shown = files_named(name, repo);
  std::set<fs::path> blobs;
  for (const fs::path& file : removal.shown) blobs.insert(fs::weakly_canonical(file, ignored));
  for (const fs::path& file : files_under(repo.folder() / "snapshots")) {
    if (std::ranges::count(removal.shown, file) == 0)
      blobs.erase(fs::weakly_canonical(file, ignored));
  }
  removal.paths = removal.shown;
  // A link may lead out of the cache, to a file that is not the cache's to delete.
  const fs::path blob_folder = fs::weakly_canonical(repo.folder() / "blobs", ignored);
  std::ranges::copy_if(blobs, std::back_inserter(removal.paths),
                       [&](const fs::path& blob) { return blob.parent_path() == blob_folder; });
  removal.bytes = own_bytes(removal.paths);
  return removal;
}

void Removal::carry_out() const {
  for (const fs::path& path : paths) {
    std::error_code error;
    fs::remove_all(path, error);
    if (error) bad_input("cannot delete {}: {}", path.string(), error.message());
  }
}

}  // namespace hearth::hub
