#pragma once

#include <string>
#include <vector>

#include "gateway/plan/draft_plan.h"

namespace hearth {

// Predicted tokens per second for one sequence. The baselines read every neuron.
struct SpeedForecast {
  size_t budget = 0;
  double hearth = 0;
  double layer_split = 0;  // Whole layers on the GPU, or whole layers' experts, as many as fit.
  double ffn_on_cpu = 0;   // Attention on the GPU, as far as it fits.
  size_t expert_slots = 0;
  double hit_share = 0;
};

// What `hearth plan` shows. A plain value.
struct PlanReport {
  struct Layer {
    bool on_gpu = false;
    double hot_share = 0;
    Selector selector = Selector::kAll;
    std::vector<float> firing;  // Mean rates over equal runs of its neurons, the hot ones first.
  };

  std::string model_name;
  std::string hardware;  // In words, with where each figure comes from.
  Plan plan;             // Up to its split.
  Speeds speeds;
  Prediction prediction;
  SpeedForecast forecast;
  double acceptance = 0;  // That `drafts` assumes.
  DraftForecast drafts;

  // These are for the page.
  std::vector<Layer> layers;
  std::vector<double> firing_curve;  // The busiest i% of all neurons' share of the firing.
  std::string charted_card;
  std::vector<SpeedForecast> by_budget;  // With experts, for the text too.
};

// `hardware` has the CPU's speed. With no card there, the page charts kTypicalCard.
PlanReport make_plan_report(const LoadOptions& options, const Model& model,
                            const Hardware& hardware, std::optional<double> acceptance,
                            bool with_charts);

// One file, which fetches nothing.
std::string plan_page(const PlanReport& report);

}  // namespace hearth
