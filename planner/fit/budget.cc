#include "planner/fit/budget.h"

#include <algorithm>
#include <cmath>

#include "common/base/log.h"

namespace hearth {
namespace {

// Selecting has costs that bytes do not show, so it must save this much of a layer's FFN.
constexpr double kMinSaving = 0.04;

// How much more KL other text may give. With thresholds, the most seen was 0.22 more. Predictors
// are fitted to the calibration's covariance, and gave up to 2.8 more on encyclopedia text with
// spaces around its punctuation; but for them a wide margin costs only a few percent of the bytes.
constexpr double kOtherTextExcess = 0.25;
constexpr double kOtherTextExcessWithPredictors = 3.5;

const Candidate& probe_of(const LayerFit& fit) {
  constexpr float kFiredShare = 0.25F;
  const float wanted = kFiredShare * fit.candidates[0].fired;
  return *std::ranges::min_element(fit.candidates, {}, [&](const Candidate& candidate) {
    return candidate.choice.selector == Selector::kPredictor ? INFINITY
                                                             : std::abs(candidate.fired - wanted);
  });
}

// `price` is in bytes for a unit of KL. Returns the predicted KL.
double choose_at_price(std::span<const LayerFit> fits, std::span<const double> sensitivities,
                       double price, std::vector<LayerChoice>& choices) {
  double kl = 0;
  choices.clear();
  for (size_t layer = 0; layer < fits.size(); ++layer) {
    const std::vector<Candidate>& candidates = fits[layer].candidates;
    const Candidate* best = candidates.data();
    double least = best->cost;
    for (const Candidate& candidate : candidates) {
      const double total = candidate.cost + price * sensitivities[layer] * candidate.error;
      if (total >= least || candidate.cost > (1 - kMinSaving) * candidates[0].cost) continue;
      best = &candidate;
      least = total;
    }
    choices.push_back(best->choice);
    kl += sensitivities[layer] * best->error;
  }
  return kl;
}

}  // namespace

std::vector<double> measure_sensitivities(std::span<const LayerFit> fits, size_t bands,
                                          Evaluator& evaluator) {
  constexpr double kMinKl = 1e-9;  // A layer that seemed to be free must not be emptied.
  std::vector<double> sensitivities;
  for (size_t band = 0; band < bands; ++band) {
    const size_t end = (band + 1) * fits.size() / bands;
    std::vector<LayerChoice> choices(fits.size());
    for (size_t i = sensitivities.size(); i < end; ++i) choices[i] = probe_of(fits[i]).choice;
    const double kl = std::max(kMinKl, evaluator.measure(choices, Evaluator::Text::kSample).mean);
    // Errors grow with the residual, so a band's layers are taken to cause equal parts.
    const double each = kl / static_cast<double>(end - sensitivities.size());
    while (sensitivities.size() < end) {
      sensitivities.push_back(each / std::max(probe_of(fits[sensitivities.size()]).error, 1e-30F));
    }
  }
  return sensitivities;
}

std::vector<LayerChoice> share_budget(std::span<const LayerFit> fits,
                                      std::span<const double> sensitivities, double kl) {
  std::vector<LayerChoice> choices;
  // The search is on the logarithm of the price.
  double too_low = 0;
  double enough = 100;
  for (int i = 0; i < 40; ++i) {
    const double middle = (too_low + enough) / 2;
    (choose_at_price(fits, sensitivities, std::exp(middle), choices) <= kl ? enough : too_low) =
        middle;
  }
  choose_at_price(fits, sensitivities, std::exp(enough), choices);
  return choices;
}

Mode search_mode(std::span<const LayerFit> fits, std::span<const double> sensitivities,
                 double budget, Evaluator& evaluator) {
  constexpr size_t kMaxTrials = 10;
  constexpr double kCloseEnough = 0.94;  // Bytes go with about the cube root of KL.
  const bool predicts = std::ranges::any_of(
      fits, [](const LayerFit& fit) { return fit.profile.predictor.rank() > 0; });
  const double excess = predicts ? kOtherTextExcessWithPredictors : kOtherTextExcess;
  Mode best{.choices = std::vector<LayerChoice>(fits.size())};
  double best_allowance = 0;
  double allowance = budget / (1 + excess);
  for (size_t trial = 1; trial <= kMaxTrials; ++trial) {
    std::vector<LayerChoice> choices = share_budget(fits, sensitivities, allowance);
    if (choices == best.choices) break;
    const Divergences measured = evaluator.measure(choices, Evaluator::Text::kAll);
    double bound = 0;
    for (const auto [mean, standard_error] : measured.kinds) {
      // Chance and other text are independent, so their margins add as squares.
      bound = std::max(bound, mean + std::hypot(2 * standard_error, excess * mean));
      log::debug("an allowance of {:.4f} gives one kind of text a KL of {:.4f} ± {:.4f}", allowance,
                 mean, standard_error);
    }
    if (bound <= budget && allowance > best_allowance) {
      best = {.choices = std::move(choices), .mean_kl = measured.mean};
      best_allowance = allowance;
      if (bound >= kCloseEnough * budget) break;
    }
    if (trial >= kUsualTrials && best_allowance > 0) break;
    // Each miss beyond the usual trials aims lower, so that the search ends.
    const double aim = budget * (trial < kUsualTrials ? (1 + kCloseEnough) / 2
                                                      : std::pow(kCloseEnough, trial - 1));
    allowance *= std::clamp(aim / std::max(bound, 1e-12), 0.05, 8.0);
  }
  return best;
}

}  // namespace hearth
