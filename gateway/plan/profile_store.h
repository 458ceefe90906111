#pragma once

#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>

#include "gateway/plan/options.h"

// Where profiles are kept, and how a model finds its own.
namespace hearth {

// The hash of the weights. It is remembered in the cache until one of the model's files changes.
std::string find_fingerprint(const Model& model, size_t threads, const std::stop_token& stop = {});

// Where `hearth prepare` puts this model's profile. Bad input if there is no cache folder.
std::filesystem::path cached_profile_path(const Model& model, std::string_view fingerprint,
                                          std::optional<WeightType> quant);

// Whether the cache has one that commands would find by themselves.
bool has_cached_profile(const Model& model, size_t threads);

// `balanced` if it has predictors, and else `exact`.
Quality default_quality(const Profile& profile);

struct ProfileRequest {
  std::optional<std::filesystem::path> file;  // By default, the cached one.
  std::optional<Quality> quality;             // By default the profile's, or else `exact`.
  bool has_weights = true;                    // Without them, no cached profile can be matched.
};

// Sets the profile and the quality in `options`. A cached profile that cannot be used is passed
// over with a warning. A named one is bad input, and so is a quality that needs one.
void choose_profile(const ProfileRequest& request, const Model& model, ModelOptions& options,
                    size_t threads);

}  // namespace hearth
