#include "gateway/tools/replay.h"

#include <numeric>

#include "common/base/arithmetic.h"
#include "common/kernels/layout.h"

namespace hearth {

void Replay::run(std::span<const int32_t> tokens, size_t first_position, Take take) const {
  std::vector<uint32_t> pages(ceil_div(first_position + tokens.size(), kPageTokens));
  std::iota(pages.begin(), pages.end(), first_page);
  const StepKind kind = wants == Wants::kLogits ? StepKind::kDecode : StepKind::kPrompt;
  for (size_t first = 0; first < tokens.size(); first += step_tokens) {
    const size_t count = std::min(step_tokens, tokens.size() - first);
    const Slice slice{tokens.subspan(first, count),
                      first_position + first,
                      pages,
                      wants == Wants::kLogits ? count : 0,
                      true,
                      slot};
    take(first, count,
         runner.run({.kind = kind,
                     .slices = {slice},
                     .choices = choices,
                     .observe = wants == Wants::kInputs}));
  }
}

}  // namespace hearth
