#include "gateway/tools/prepare/text_kind.h"

namespace hearth {

TextKind guess_kind(std::string_view text) {
  constexpr std::string_view kSignsOfCode = "{}[]()<>=_#;/\\\t";
  size_t beyond_ascii = 0;
  size_t signs = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (static_cast<unsigned char>(text[i]) >= 0x80) ++beyond_ascii;
    if (kSignsOfCode.find(text[i]) != std::string_view::npos || text.substr(i).starts_with("  "))
      ++signs;
  }
  if (8 * beyond_ascii > text.size()) return TextKind::kOtherLanguage;
  return 20 * signs > text.size() ? TextKind::kCode : TextKind::kProse;
}

}  // namespace hearth
