#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gateway/text/tokenizer_spec.h"

// Filling in the middle (FIM): a model for code writes what lies between two texts. Plain values.
namespace hearth {

struct Infill {
  std::string prefix, suffix;
};

class InfillFormat {
 public:
  // Nothing if the vocabulary has no tokens for it.
  static std::optional<InfillFormat> find(const TokenizerSpec& spec);

  // Control tokens in either text stay text.
  std::vector<TokenId> encode(const Tokenizer& tokenizer, const Infill& infill,
                              size_t max_tokens) const;

 private:
  struct Markers;

  const Markers* markers_ = nullptr;
  std::vector<TokenId> opening_;
};

}  // namespace hearth
