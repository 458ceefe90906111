#pragma once

#include <filesystem>
#include <string_view>

#include "common/model/profile.h"
#include "common/model/sealed_gguf.h"

namespace hearth {

inline constexpr int64_t kProfileVersion = 1;

void write_profile(const Profile& profile, AtomicFile& file);

// Predictors stay in the file. Bad input if it is damaged, of a later version, or for a model with
// another fingerprint.
Profile read_profile(const std::filesystem::path& path, const Model& model,
                     std::string_view fingerprint);

// One layer's part, with names that start with `prefix`. Reading removes its tensors from `gguf`.
void write_layer_profile(const LayerProfile& layer, std::string_view prefix,
                         SealedGgufWriter& writer);
LayerProfile read_layer_profile(Gguf& gguf, std::string_view prefix, const FfnSpec& ffn);

}  // namespace hearth
