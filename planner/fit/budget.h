#pragma once

#include <span>
#include <vector>

#include "planner/fit/candidate.h"

// Shares a KL budget among the layers.
namespace hearth {

// Mean KL divergence from `exact`.
struct Divergence {
  double mean = 0;
  double standard_error = 0;
};

struct Divergences {
  double mean = 0;                // Over all of the text.
  std::vector<Divergence> kinds;  // For each kind of text in it, such as prose or code.
};

// Runs held-out text through the model, with a choice for each layer.
class Evaluator {
 public:
  enum class Text { kSample, kAll };

  virtual ~Evaluator() = default;
  virtual Divergences measure(std::span<const LayerChoice> choices, Text text) = 0;
};

// For each layer, the KL that a unit of Candidate::error causes. Each of `bands` runs of layers is
// made very sparse in turn, so that the effect stands clear of rounding.
std::vector<double> measure_sensitivities(std::span<const LayerFit> fits, size_t bands,
                                          Evaluator& evaluator);

// The cheapest choices whose KL, as the sensitivities predict it, is at most `kl`.
std::vector<LayerChoice> share_budget(std::span<const LayerFit> fits,
                                      std::span<const double> sensitivities, double kl);

// Trials that a search usually takes.
inline constexpr size_t kUsualTrials = 3;

// The cheapest choices that were measured to keep `budget` on each kind of text, with a margin for
// chance and for other text. Fills in `choices` and `mean_kl`.
Mode search_mode(std::span<const LayerFit> fits, std::span<const double> sensitivities,
                 double budget, Evaluator& evaluator);

}  // namespace hearth
