#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "common/base/function_ref.h"
#include "gateway/hub/listing.h"
#include "gateway/hub/names.h"

namespace hearth::hub {

// Makes these listed files exist in the snapshot folder, or throws.
using FetchFiles = FunctionRef<void(std::span<const std::string> paths)>;

// Decides which of a commit's files make up the model and fetches them: config.json alone first,
// the weights last, and a GGUF's parts together and in order. Returns the GGUF file or its first
// part in `snapshot`, or `snapshot` itself. Downloads and the cache both go through here, so they
// agree on what a complete model is.
std::filesystem::path gather_model(const ModelName& name, const Listing& listing,
                                   const std::filesystem::path& snapshot, bool tokenizer_only,
                                   FetchFiles fetch);

// Whether it has safetensors and their config.json, which come before any GGUF.
bool is_folder_model(const Listing& listing);

// Whether a cached model that lacks this one of its files still serves when the hub cannot be
// asked.
bool can_do_without(std::string_view path, const Listing& listing);

}  // namespace hearth::hub
