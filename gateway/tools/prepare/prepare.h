#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "gateway/chat/text_model.h"
#include "gateway/plan/options.h"
#include "gateway/tools/prepare/quality_speeds.h"

namespace hearth {

struct PrepareOptions {
  std::optional<std::string> calibration;  // The text. If absent, the model writes its own.
  std::string calibration_name;            // For errors.
  std::optional<size_t> tokens;
  double minutes = 20;
  std::optional<std::filesystem::path> output;  // By default, in the cache.
  bool if_missing = false;                      // Keeps a usable profile that is there already.
};

struct Prepared {
  std::filesystem::path path;
  Profile profile;
  std::optional<QualitySpeeds> speeds;  // Not for a profile that was kept.
};

// Measures the model on real workers, and writes its profile. All that can be refused is checked
// before the work starts.
Prepared prepare_profile(const Model& model, const TextModel& text, LoadOptions load,
                         const PrepareOptions& options);

}  // namespace hearth
