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
    ++tokens_;
    loss_ += log_total(logits) - logits[next];
    exact_loss_ += log_total(exact) - exact[next];
    kl_ += kl_divergence(exact, logits);
    agreed_ += std::ranges::max_element(exact) - exact.begin() ==
                       std::ranges::max_element(logits) - logits.begin()
                   ? 1
                   : 0;
    ffn_bytes_ += step.ffn_bytes_read;
    workers_.resize(step.workers.size());
    for (size_t i = 0; i < workers_.size(); ++i) workers_[i] += step.workers[i];
    hot_fired_ += step.gpu.neurons_fired;
    fired_ += step.gpu.neurons_fired + step.cpu.neurons_fired;
  }

  EvalResult result(const Model& model) const {
    const auto count = static_cast<double>(tokens_);
    const double bytes = all_report(workers_, &FfnStats::bytes_read) ? ffn_bytes_ : NAN;
    const double fired = all_report(workers_, &FfnStats::neurons_fired) ? fired_ : NAN;
    return {.tokens = tokens_,
            .perplexity = std::exp(loss_ / count),
            .exact_perplexity = std::exp(exact_loss_ / count),
            .mean_kl = kl_ / count,
            .top1_agreement = agreed_ / count,
            .ffn_bytes_share = bytes / count / whole_ffn_bytes(model),
            .fired_share = fired / count / model.neurons(),
            .gpu_load_share = hot_fired_ / std::max(fired, 1.0)};
  }

 private:
  size_t tokens_ = 0;
  std::vector<WorkerWork> workers_;
  double loss_ = 0, exact_loss_ = 0, kl_ = 0, agreed_ = 0, ffn_bytes_ = 0, hot_fired_ = 0,
         fired_ = 0;
};

}  // namespace

EvalResult evaluate(StepRunner& runner, const Plan& plan, std::span<const Passage> windows,
                    FunctionRef<void(size_t tokens)> advance) {
  const size_t vocabulary = plan.model.vocabulary;
  // On `host`, a batch gives the same bits as single tokens, in far less time.
  const Replay exact{
      runner, {}, plan.uses_cuda() ? 1 : std::min(plan.limits.logit_rows, plan.limits.step_tokens)};
  const Replay chosen{
      .runner = runner, .choices = plan.choices(), .first_page = plan.limits.kv_pages() / 2};
  Tally tally;
  for (const Passage& window : windows) {
    const auto inputs = std::span(window).first(window.size() - 1);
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
