#include "gateway/hub/hub.h"

#include <algorithm>
#include <optional>

#include "common/base/error.h"
#include "common/base/log.h"
#include "gateway/hub/cache.h"
#include "gateway/hub/client.h"
#include "gateway/hub/download.h"
#include "gateway/hub/gguf_choice.h"
#include "gateway/hub/names.h"
#include "gateway/hub/selection.h"

namespace hearth {
namespace hub {
namespace {

// Chooses between the cache and the hub for one model.
class Resolver {
 public:
  Resolver(const ModelName& name, const HubOptions& options)
      : name_(name), options_(options), cache_(options.cache, name.repo) {}

  std::filesystem::path resolve() const {
    const std::optional<Cached> cached = find_cached();
    if (options_.offline) {
      if (cached) return use(*cached);
      fail(ErrorCode::kUnavailable,
           "{}{}{} is not complete in the cache at {}; unset HF_HUB_OFFLINE to download it",
           name_.repo, name_.tag.empty() ? "" : ":", name_.tag, options_.cache.string());
    }
    RepoClient client(options_, name_.repo);
    if (!cached) return follow_main(client, client.main_commit(RepoClient::Patience::kRetry));

    const std::optional<std::string> commit = peek_at_main(client);
    if (!commit) return use(*cached);
    if (*commit == cached->commit && cached->complete) {
      cache_.set_main(*commit);
      return use(*cached);
    }
    try {
      return follow_main(client, *commit);
    } catch (const Error& error) {
      // Looks again, since the listing just saved may show that a file is lacking.
      const std::optional<Cached> older = find_cached();
      if (!older) throw;
      if (older->complete && older->commit == *commit)
        throw;  // All there, but its config was refused.
      log::warn("keeping the cached revision of {}: {}", name_.repo, error.what());
      return use(*older);
    }
  }

  // It asks the hub only if the model's listing has a head that is not cached.
  std::optional<std::filesystem::path> resolve_mtp_head() const {
    const std::optional<Cached> cached = find_cached();
    if (!cached) return std::nullopt;
    const std::filesystem::path snapshot = cache_.snapshot(cached->commit);
    const Listing listing =
        cache_.saved_listing(cached->commit).value_or(cache_.guessed_listing(cached->commit));
    const std::optional<std::string> head =
        choose_mtp_head(cached->model.lexically_relative(snapshot).string(), listing);
    if (!head) return std::nullopt;
    if (size_on_disk(snapshot / *head) == listing.at(*head).size) return snapshot / *head;
    if (options_.offline) return std::nullopt;
    RepoClient client(options_, name_.repo);
    if (!peek_at_main(client)) return std::nullopt;
    // A saved listing has no hashes.
    const Listing hashed = client.list_files(cached->commit);
    Downloader{options_, client, cache_, cached->commit, hashed}.fetch({&*head, 1});
    return snapshot / *head;
  }

 private:
  struct Cached {
    std::string commit;
    std::filesystem::path model;
    bool complete;  // By the commit's own listing. Otherwise it serves if the hub does not answer.
  };

  std::optional<Cached> find_cached() const {
    for (const std::string& commit : cache_.commits()) {
      const std::optional<Listing> saved = cache_.saved_listing(commit);
      const Listing listing = saved ? *saved : cache_.guessed_listing(commit);
      const std::filesystem::path snapshot = cache_.snapshot(commit);
      bool complete = saved.has_value();
      const auto require = [&](std::span<const std::string> paths) {
        for (const std::string& path : paths) {
          const std::optional<uint64_t> size = size_on_disk(snapshot / path);
          if (size == listing.at(path).size) continue;
          if (size || !can_do_without(path, listing)) bad_input("it lacks {}", path);
          complete = false;
        }
      };
      try {
        std::filesystem::path model =
            gather_model(name_, listing, snapshot, options_.tokenizer_only, require);
        return Cached{commit, std::move(model), complete};
      } catch (const Error& error) {
        log::debug("passing over {}: {}", snapshot.string(), error.what());
      }
    }
    return std::nullopt;
  }

  std::filesystem::path use(const Cached& cached) const {
    const std::filesystem::path config = cached.model / "config.json";
    if (options_.check_config && size_on_disk(config)) options_.check_config(config);
    return cached.model;
  }

  static std::optional<std::string> peek_at_main(RepoClient& client) {
    try {
      return client.main_commit(RepoClient::Patience::kOneBriefAttempt);
    } catch (const Error& error) {
      log::debug("{}", error.what());
      return std::nullopt;
    }
  }

  // A commit can vanish in mid-download, when its owner rewrites history or a mirror moves on.
  std::filesystem::path follow_main(RepoClient& client, std::string commit) const {
    constexpr int kMaxRestarts = 2;
    for (int restarts = 0;; ++restarts) {
      try {
        return download(client, commit);
      } catch (const Error&) {
        if (restarts == kMaxRestarts) throw;
        const std::optional<std::string> current = peek_at_main(client);
        if (!current || *current == commit) throw;
        log::info("{} changed during the download; starting again", name_.repo);
        commit = *current;
      }
    }
  }

  std::filesystem::path download(RepoClient& client, const std::string& commit) const {
    const Listing listing = client.list_files(commit);
    cache_.save_listing(commit, listing);
    const std::filesystem::path snapshot = cache_.snapshot(commit);
    const Downloader downloader{options_, client, cache_, commit, listing};
    const auto fetch = [&](std::span<const std::string> paths) {
      if (!paths.empty() && is_gguf_name(paths[0])) downloader.check_gguf(paths[0]);
      downloader.fetch(paths);
      if (options_.check_config && paths.size() == 1 && paths[0] == "config.json") {
        options_.check_config(snapshot / paths[0]);
      }
    };
    std::filesystem::path model =
        gather_model(name_, listing, snapshot, options_.tokenizer_only, fetch);
    cache_.set_main(commit);  // Last, so that an interrupted update leaves the old one in force.
    return model;
  }

  const ModelName& name_;
  const HubOptions& options_;
  RepoCache cache_;
};

std::filesystem::path model_in(const std::filesystem::path& folder) {
  const Listing listing = list_folder(folder);
  const bool has_safetensors = std::ranges::any_of(
      listing, [](const auto& entry) { return entry.first.ends_with(".safetensors"); });
  const std::vector<GgufModel> models = list_gguf_models(listing);
  if (has_safetensors || models.empty()) return folder;
  if (models.size() == 1) return folder / models[0].parts[0];
  std::string names;
  for (const GgufModel& model : models) names += (names.empty() ? "" : ", ") + model.parts[0];
  bad_input("{} holds several GGUF models; give one of them: {}", folder.string(), names);
}

}  // namespace
}  // namespace hub

std::filesystem::path resolve_model(std::string_view model, const HubOptions& options) {
  std::error_code error;
  if (std::filesystem::is_directory(model, error)) return hub::model_in(model);
  if (std::filesystem::exists(model, error)) return model;
  const std::optional<hub::ModelName> name = hub::parse_model_name(model);
  if (!name) {
    if (error == std::errc::permission_denied)
      bad_input("cannot open {}: permission denied", model);
    bad_input("{}: no such file or folder (a hub name is owner/name or owner/name:TAG)", model);
  }
  if (options.cache.empty()) {
    bad_input("there is nowhere to keep {}, as HOME is not set; set HF_HOME", name->repo);
  }
  return hub::Resolver(*name, options).resolve();
}

std::optional<std::filesystem::path> resolve_mtp_head(std::string_view model,
                                                      const std::filesystem::path& path,
                                                      const HubOptions& options) {
  if (std::error_code ignored; path != model && !std::filesystem::exists(model, ignored))
    return hub::Resolver(hub::parse_model_name(model).value(), options).resolve_mtp_head();
  const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
  const hub::Listing listing = hub::list_folder(folder);
  const std::optional<std::string> head = hub::choose_mtp_head(path.filename().string(), listing);
  return head ? std::optional(folder / *head) : std::nullopt;
}

}  // namespace hearth
