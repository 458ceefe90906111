#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "common/model/model.h"

namespace hearth::check {

// What kind of FFN to make. A plain value.
struct FfnRecipe {
  enum class ByColumn { kNone, kDown, kAll };

  WeightType type = WeightType::kF32;
  Activation activation = Activation::kSilu;
  bool gated = true;
  bool biased = false;  // With a gate, it can only be an expert.
  bool up_leads = false;
  std::optional<WeightType> down_type;
  std::optional<WeightType> load_as;
  ByColumn by_column = ByColumn::kNone;
};

// Writes random weights to a new file, and says where they lie. A seed always gives the same.
FfnSpec write_random_ffn(const std::filesystem::path& path, const FfnRecipe& recipe, size_t width,
                         size_t neurons, uint32_t seed);

}  // namespace hearth::check
