#include "gateway/tools/prepare/layer_work.h"

#include <algorithm>

#include "planner/fit/predictors.h"
#include "planner/fit/thresholds.h"

namespace hearth {
namespace {

// A layer may take half again its even share of what the earlier ones have left.
size_t affordable_rank(const FfnSpec& ffn, size_t parameters_left, size_t layers_left) {
  const size_t allowance = std::min(parameters_left, 3 * parameters_left / (2 * layers_left));
  return (allowance - std::min(allowance, ffn.neurons())) / (ffn.width() + 1 + ffn.neurons());
}

LayerFit fit_layer(const LayerBench& bench, size_t layer, const Calibration& calibration,
                   size_t max_rank, const WorkFolder& folder) {
  const Table inputs = calibration.fit_inputs(layer);
  const Activity activity = bench.activity(inputs);
  LayerFit fit = fit_thresholds(bench.ffn(), activity, bench.down_norms(), bench.pool());
  if (max_rank > 0) {
    fit_predictor({bench, inputs, activity, calibration.held_out_inputs(layer), max_rank,
                   folder.path() / "hearth-predictor"},
                  fit);
  }
  return fit;
}

}  // namespace

std::vector<LayerFit> fit_layers(const Model& model, const Calibration& calibration,
                                 const WorkFolder& folder, size_t threads, WorkProgress& progress) {
  const size_t layers = model.layers.size();
  const size_t max_rank = folder.state.sizes.max_rank;
  const double each = calibration.times().fitting / layers;
  auto parameters_left = static_cast<size_t>(kPredictorShare * model.parameters());
  ThreadPool pool(threads);
  progress.begin(max_rank > 0 ? "fitting predictors and thresholds" : "fitting thresholds");
  std::vector<LayerFit> fits;
  for (const DenseLayer& dense : dense_layers(model)) {
    const auto& [layer, ffn] = dense;
    std::optional<LayerFit> fit = folder.read_fit(dense);
    if (fit) {
      progress.skip(each);
    } else {
      // What the last layer misses reaches the logits undamped. On text unlike the calibration's,
      // its predictor caused more KL than all the others together.
      const bool is_last = layer > 0 && layer + 1 == layers;
      const size_t rank =
          is_last ? 0 : std::min(max_rank, affordable_rank(ffn, parameters_left, layers - layer));
      folder.write_fit(layer, fit_layer(LayerBench(ffn, pool), layer, calibration, rank, folder));
      fit = folder.read_fit(dense);
      if (!fit)
        fail(ErrorCode::kInternal, "a file in {} changed during the work", folder.path().string());
      progress.advance(each);
    }
    parameters_left -= fit->profile.predictor.parameters();
    fits.push_back(*std::move(fit));
  }
  return fits;
}

void count_firing(const Model& model, const Calibration& calibration,
                  std::span<const LayerFit> fits, size_t threads, WorkProgress& progress,
                  Profile& profile) {
  ThreadPool pool(threads);
  progress.begin("counting how often each neuron fires");
  for (const DenseLayer& dense : dense_layers(model)) {
    const size_t layer = dense.index;
    const LayerProfile& fitted = profile.layers[layer];
    const bool predicts = fitted.predictor.rank() > 0;
    const LayerBench bench(dense.ffn, pool);
    const Table inputs = calibration.all_inputs(layer);
    const Activity activity = bench.activity(inputs);
    const Table scores = predicts ? bench.scores(fitted.predictor, inputs) : Table();
    pool.run(profile.modes.size(), [&](size_t i, size_t /*slot*/) {
      Mode& mode = profile.modes[i];
      const LayerChoice& choice = mode.choices[layer];
      mode.rates.push_back(count_rates(activity, scores, fitted.thresholding, choice));
      mode.recalls.push_back(
          std::ranges::find(fits[layer].candidates, choice, &Candidate::choice)->recall);
    });
    progress.advance(calibration.times().counting / model.layers.size());
  }
}

}  // namespace hearth
