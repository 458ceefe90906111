#pragma once

#include <memory>
#include <string>
#include <vector>

#include "gateway/hub/gguf_choice.h"
#include "gateway/hub/hub.h"

namespace hearth {

// A repository on the hub, seen by its headers alone. Borrows the options. Not thread-safe.
class HubPreview {
 public:
  // Asks the hub for its list of files.
  HubPreview(const hub::ModelName& name, const HubOptions& options);
  ~HubPreview();

  // Empty if the repository's name alone stands for a folder model.
  std::vector<hub::GgufModel> gguf_models() const;

  // The model with this tag, which may be empty, in files that have their sizes and their headers,
  // and holes in place of the weights. They last as long as the preview.
  std::filesystem::path stand_in(const std::string& tag, bool with_tokenizer);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hearth
