#include "gateway/text/splitter.h"

#include <string>

#include "common/base/error.h"
#include "gateway/text/byte_alphabet.h"
#include "gateway/text/unicode.h"

namespace hearth {

Splitter::Splitter(const Splitting& splitting)
    : marks_spaces_(splitting.marks_spaces),
      leading_space_(splitting.leading_space),
      early_stages_(splitting.early_rules),
      stages_(compile(splitting.rules)),
      byte_stages_(compile(splitting.byte_rules)) {}

std::vector<Splitter::Stage> Splitter::compile(std::span<const SplitRule> rules) {
  constexpr size_t kMaxRules = 32;  // Each is a level of recursion. Real models have up to 7.
  if (rules.size() > kMaxRules) {
    bad_input("the pre-tokenizer has {} steps; the limit is {}", rules.size(), kMaxRules);
  }
  std::vector<Stage> stages;
  for (const SplitRule& rule : rules) stages.push_back({Pattern(rule.pattern), rule.cut});
  return stages;
}

void Splitter::split(std::string_view run, bool is_first_run, Visit visit) const {
  apply(std::span(stages_).first(early_stages_), run, [&](std::string_view piece) {
    space_and_split(piece, is_first_run && piece.data() == run.data(), visit);
  });
}

void Splitter::space_and_split(std::string_view run, bool is_first_run, Visit visit) const {
  using LeadingSpace = Splitting::LeadingSpace;
  const std::string_view space = marks_spaces_ ? kSpaceMark : " ";
  std::string text = marks_spaces_ ? replace_all(run, " ", space) : std::string(run);
  const bool wants_space = leading_space_ == LeadingSpace::kEveryRun ||
                           (leading_space_ == LeadingSpace::kFirstRun && is_first_run);
  if (wants_space && !text.starts_with(space)) text.insert(0, space);
  const auto stages = std::span(stages_).subspan(early_stages_);
  if (byte_stages_.empty()) return apply(stages, text, visit);
  apply(stages, text, [&](std::string_view word) {
    apply(byte_stages_, to_byte_alphabet(word),
          [&](std::string_view letters) { visit(from_byte_alphabet(letters).value()); });
  });
}

void Splitter::apply(std::span<const Stage> stages, std::string_view text, Visit visit) {
  if (stages.empty()) return visit(text);
  using Cut = SplitRule::Cut;
  const Cut cut = stages.front().cut;
  size_t start = 0;
  const auto cut_at = [&](size_t end) {
    if (end > start) apply(stages.subspan(1), text.substr(start, end - start), visit);
    start = end;
  };
  stages.front().pattern.for_each_match(text, [&](size_t begin, size_t end) {
    if (cut == Cut::kKeepOnlyMatch) start = begin;
    if (cut != Cut::kAfterMatch) cut_at(begin);
    if (cut == Cut::kDropMatch) start = end;
    if (cut != Cut::kBeforeMatch) cut_at(end);
  });
  if (cut != Cut::kKeepOnlyMatch) cut_at(text.size());
}

}  // namespace hearth
