#include "gateway/tools/eval.h"

#include <algorithm>
#include <cmath>

#include "gateway/tools/distribution.h"
#include "planner/layer_load.h"

namespace hearth {
namespace {

class Tally {
 public:
  void add(std::span<const float> exact, const StepResult& step, int32_t next) {
    const std::span<const float> logits = step.logits;
    ++decode_.tokens;
    loss_ += log_total(logits) - logits[next];
    exact_loss_ += log_total(exact) - exact[next];
    kl_ += kl_divergence(exact, logits);
    agreed_ += std::ranges::max_element(exact) - exact.begin() ==
                       std::ranges::max_element(logits) - logits.begin()
                   ? 1
                   : 0;
    decode_.add(step);
  }

  EvalResult result(const Model& model) const {
    const auto count = static_cast<double>(decode_.tokens);
    const auto if_reported = [&](uint64_t FfnStats::*kind, uint64_t total) {
      return all_report(decode_.workers, kind) ? static_cast<double>(total) : NAN;
    };
    const double bytes = if_reported(&FfnStats::bytes_read, decode_.ffn_bytes_read);
    const double fired =
        if_reported(&FfnStats::neurons_fired, decode_.hot_fired + decode_.cold_fired);
    return {.tokens = decode_.tokens,
            .perplexity = std::exp(loss_ / count),
            .exact_perplexity = std::exp(exact_loss_ / count),
            .mean_kl = kl_ / count,
            .top1_agreement = agreed_ / count,
            .ffn_bytes_share = bytes / count / whole_ffn_bytes(model),
            .fired_share = fired / count / model.neurons(),
            .decode = decode_};
  }

 private:
  EngineStats::Phase decode_;
  double loss_ = 0, exact_loss_ = 0, kl_ = 0, agreed_ = 0;
};

}  // namespace

EvalResult evaluate(StepRunner& runner, const Plan& plan, std::span<const Passage> windows,
                    FunctionRef<void(size_t tokens)> advance) {
  const size_t vocabulary = plan.model.vocabulary;
  // On `host`, a batch gives the same bits as single tokens, in far less time.
  const Replay exact{
      runner, {}, plan.uses_cuda() ? 1 : std::min(plan.limits.logit_rows, plan.limits.step_tokens)};
  const Replay chosen{.runner = runner,
                      .choices = plan.choices(),
                      .first_page = plan.limits.kv_pages() / 2,
                      .slot = 1};
  Tally tally;
  for (const Passage& window : windows) {
    const auto inputs = std::span(window).first(window.size() - 1);
    // Experts have no quality but `exact`, and a first pass would show their cache the text to
    // come.
    if (plan.model.has_experts()) {
      chosen.run(inputs, 0, [&](size_t i, size_t /*one*/, const StepResult& step) {
        tally.add(step.logits, step, window[i + 1]);
        advance(1);
      });
      continue;
    }
    exact.run(inputs, 0, [&](size_t first, size_t count, const StepResult& batch) {
      const std::vector<float> expected(batch.logits.begin(), batch.logits.end());
      chosen.run(inputs.subspan(first, count), first,
                 [&](size_t i, size_t /*one*/, const StepResult& step) {
                   tally.add(std::span(expected).subspan(i * vocabulary, vocabulary), step,
                             window[first + i + 1]);
                   advance(1);
                 });
    });
  }
  return tally.result(plan.model);
}

}  // namespace hearth
