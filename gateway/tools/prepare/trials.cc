#include "gateway/tools/prepare/trials.h"

#include <cmath>
#include <numeric>

#include "common/base/digest.h"
#include "gateway/tools/prepare/passages.h"

namespace hearth {
namespace {

// A sample takes only the start of each passage, so that it has more kinds of text.
constexpr size_t kSampledTokens = 64;

struct PassageTotal {
  double kl;
  double tokens;
};

// The tokens of a passage go together, so the spread is taken between passages.
Divergence summarize(const std::vector<PassageTotal>& totals) {
  PassageTotal all{};
  for (const PassageTotal& total : totals) all = {all.kl + total.kl, all.tokens + total.tokens};
  const double mean = all.kl / all.tokens;
  const auto count = static_cast<double>(totals.size());
  if (count < 2) return {mean, mean / 2};
  double squares = 0;
  for (const PassageTotal& total : totals) squares += std::pow(total.kl - mean * total.tokens, 2);
  return {mean, std::sqrt(squares * count / (count - 1)) / all.tokens};
}

}  // namespace

Trials::Trials(StepRunner& runner, const Plan& plan, std::span<const Passage> held_out,
               WorkFolder& folder, FunctionRef<void(size_t tokens)> advance)
    : runner_(runner),
      plan_(plan),
      held_out_(held_out),
      folder_(folder),
      advance_(advance),
      pool_(plan.threads),
      exact_(held_out.size()) {}

void Trials::for_each_logits(
    std::span<const LayerChoice> choices, size_t passage, size_t tokens,
    FunctionRef<void(size_t position, std::span<const float> logits)> take) {
  const size_t vocabulary = plan_.model.vocabulary;
  const Replay replay{runner_, choices,
                      std::min(plan_.limits.logit_rows, plan_.limits.step_tokens)};
  replay.run(std::span(held_out_[passage]).first(tokens), 0,
             [&](size_t first, size_t count, const StepResult& result) {
               pool_.run(count, [&](size_t i, size_t /*slot*/) {
                 take(first + i, result.logits.subspan(i * vocabulary, vocabulary));
               });
               advance_(count);
             });
}

std::vector<double> Trials::divergences(std::span<const LayerChoice> choices, size_t passage,
                                        size_t tokens) {
  std::vector<PackedLogits>& exact = exact_[passage];
  if (exact.empty()) {
    exact.resize(held_out_[passage].size());
    for_each_logits({}, passage, exact.size(), [&](size_t position, std::span<const float> logits) {
      exact[position] = PackedLogits(logits);
    });
  }
  std::vector<double> each(tokens);
  for_each_logits(choices, passage, tokens, [&](size_t position, std::span<const float> logits) {
    each[position] = kl_divergence(exact[position].unpacked(), logits);
  });
  return each;
}

Divergences Trials::measure(std::span<const LayerChoice> choices, Text text) {
  const bool sample = text == Text::kSample;
  const std::string key =
      Digest().add(std::as_bytes(choices)).add(sample ? "sample" : "all").finish();
  std::map<std::string, Divergences>& known = folder_.state.trials;
  if (known.contains(key)) return known[key];

  std::vector<PassageTotal> totals;
  std::map<TextKind, std::vector<PassageTotal>> by_kind;
  size_t left = sample ? folder_.state.sizes.probe_tokens : SIZE_MAX;
  const size_t most = sample ? std::max(kSampledTokens, left / held_out_.size()) : SIZE_MAX;
  for (size_t passage = 0; passage < held_out_.size() && left > kSampledTokens / 2; ++passage) {
    const std::vector<double> each =
        divergences(choices, passage, std::min(held_out_[passage].size(), most));
    for (const Excerpt& excerpt : folder_.state.excerpts) {
      // The dense positions would only make the mean look better than a long text's.
      const size_t first = std::max(excerpt.first, kDensePositions);
      const size_t end = std::min(excerpt.first + excerpt.count, each.size());
      if (excerpt.passage != passage || first >= end) continue;
      totals.push_back({std::accumulate(each.begin() + first, each.begin() + end, 0.0),
                        static_cast<double>(end - first)});
      by_kind[excerpt.kind].push_back(totals.back());
    }
    left -= std::min(left, each.size());
  }
  known[key] = {summarize(totals).mean};
  for (const auto& kind : by_kind) known[key].kinds.push_back(summarize(kind.second));
  folder_.save();
  return known[key];
}

}  // namespace hearth
