#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gateway/hub/listing.h"
#include "gateway/hub/names.h"

namespace hearth::hub {

// Vision projectors, draft heads and importance matrices do not count.
bool has_gguf_model(const Listing& listing);

// The GGUF file that `name` stands for, or all the parts of a split one, in order. It is bad input
// if none fits, if several do, or if a part is missing.
std::vector<std::string> choose_gguf(const ModelName& name, const Listing& listing);

struct GgufModel {
  std::string tag;  // The shortest that chooses it.
  std::vector<std::string> parts;
  uint64_t bytes = 0;
};

// Those that have all their parts, the smallest first.
std::vector<GgufModel> list_gguf_models(const Listing& listing);

// The file of an MTP head whose name is most like the model's, and of those the smallest.
std::optional<std::string> choose_mtp_head(std::string_view model_path, const Listing& listing);

}  // namespace hearth::hub
