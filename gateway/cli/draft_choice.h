#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gateway/plan/options.h"

namespace hearth {

// The flags for drafts, as typed.
struct DraftArguments {
  std::vector<std::string> drafters;
  std::optional<size_t> max_tokens;
  size_t min_tokens = 0;
  bool has_weights = true;  // Otherwise the files of an MTP head hold only their headers.

  // Bad input if they contradict each other. For before any download.
  void check() const;
};

// Finds and opens what they name. `typed` is MODEL, from which `source` and `model` came.
DraftOptions choose_drafter(const DraftArguments& arguments, const std::string& typed,
                            const ModelSource& source, const Model& model);

}  // namespace hearth
