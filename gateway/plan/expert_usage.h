#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "common/model/model.h"

namespace hearth {

// How often a model's experts have been picked, over its last several thousand tokens and across
// runs. Experts are numbered across the layers. A plain value.
class ExpertUsage {
 public:
  ExpertUsage() = default;
  // It starts from nothing, and is never saved.
  explicit ExpertUsage(const Model& model)
      : counts_(model.layers.size() * model.routing().experts) {}
  // From the cache folder. If that has none that can be used, it starts from nothing.
  static ExpertUsage cached(const Model& model);

  void add(std::span<const uint32_t> picks, size_t tokens);
  // For each expert, its picks per token.
  std::vector<float> rates() const;
  bool known() const { return tokens_ > 0; }

  // If anything was added since. The counts only save time, so an error is only logged.
  void save();

 private:
  std::filesystem::path path_;
  std::vector<float> counts_;
  float tokens_ = 0;
  bool changed_ = false;
};

}  // namespace hearth
