#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "common/base/function_ref.h"
#include "gateway/text/pattern.h"
#include "gateway/text/tokenizer_spec.h"

namespace hearth {

// The pre-tokenizer: cuts text into words, across which no token reaches. Immutable and
// thread-safe.
class Splitter {
 public:
  using Visit = FunctionRef<void(std::string_view word)>;

  explicit Splitter(const Splitting& splitting);

  // `run` is valid UTF-8 and not empty. A word lives only during its visit. Byte rules may cut it
  // within a character.
  void split(std::string_view run, bool is_first_run, Visit visit) const;

 private:
  struct Stage {
    Pattern pattern;
    SplitRule::Cut cut;
  };

  static std::vector<Stage> compile(std::span<const SplitRule> rules);
  static void apply(std::span<const Stage> stages, std::string_view text, Visit visit);
  void space_and_split(std::string_view run, bool is_first_run, Visit visit) const;

  bool marks_spaces_;
  Splitting::LeadingSpace leading_space_;
  size_t early_stages_;
  std::vector<Stage> stages_;
  std::vector<Stage> byte_stages_;
};

}  // namespace hearth
