#include <utility>

#include "gateway/draft/draft_source.h"

namespace hearth {
namespace {

// Its rounds write rough keys and values past the end of each sequence, which the step that checks
// them overwrites. All of their tokens are tentative, and none is ever replayed there.
class HotSource final : public DraftSource {
 public:
  std::span<const float> run_round(Step& step, std::span<const Draft> drafts,
                                   std::span<const size_t> wanted, Drafter::Run run) override {
    Step round{.kind = StepKind::kDraft, .no_skip = step.no_skip, .choices = step.choices};
    for (const size_t i : wanted) {
      const std::span<const int32_t> drafted = drafts[i].tokens;
      Slice& slice = round.slices.emplace_back(step.slices[i]);
      slice.first_position += drafted.size();
      slice.tentative = drafted.size() + 1;
      slice.replayed = drafted.empty() ? std::exchange(step.slices[i].replayed, 0) : drafted.size();
      if (!drafted.empty()) slice.tokens = drafted.last(1);
    }
    return run(round).logits;
  }

  void follow(const Step& /*step*/, std::span<const Draft> /*drafts*/,
              std::span<const float> /*hidden*/, Drafter::Run /*run*/) override {}
};

}  // namespace

std::unique_ptr<DraftSource> make_hot_source() { return std::make_unique<HotSource>(); }

}  // namespace hearth
