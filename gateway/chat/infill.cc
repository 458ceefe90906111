#include "gateway/chat/infill.h"

#include <algorithm>
#include <array>

namespace hearth {

struct InfillFormat::Markers {
  std::string_view prefix, suffix, middle;  // With no `middle`, the suffix comes first.
};

std::optional<InfillFormat> InfillFormat::find(const TokenizerSpec& spec) {
  static constexpr auto kKnown = std::to_array<Markers>({
      {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},
      {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},
      {"<fim-prefix>", "<fim-suffix>", "<fim-middle>"},
      {"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"},
      {"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},
      {"▁<PRE>", "▁<SUF>", "▁<MID>"},
      {"[PREFIX]", "[SUFFIX]", ""},
  });
  const auto has = [&](std::string_view text) {
    return text.empty() || std::ranges::count(spec.added, text, &AddedToken::text) > 0;
  };
  for (const Markers& markers : kKnown) {
    if (!has(markers.prefix) || !has(markers.suffix) || !has(markers.middle)) continue;
    InfillFormat format;
    format.markers_ = &markers;
    format.opening_ = spec.prefix;
    return format;
  }
  return std::nullopt;
}

std::vector<TokenId> InfillFormat::encode(const Tokenizer& tokenizer, const Infill& infill,
                                          size_t max_tokens) const {
  std::vector<PromptPart> parts = {
      {markers_->prefix, true}, {infill.prefix}, {markers_->suffix, true}, {infill.suffix}};
  if (markers_->middle.empty()) std::ranges::rotate(parts, parts.begin() + 2);
  parts.push_back({markers_->middle, true});
  std::vector<TokenId> ids = tokenizer.encode_parts(parts, max_tokens);
  ids.insert(ids.begin(), opening_.begin(), opening_.end());
  return ids;
}

}  // namespace hearth
