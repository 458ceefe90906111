#include "planner/fit/predictors.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "common/model/blocks.h"
#include "common/model/sealed_gguf.h"
#include "planner/fit/low_rank.h"
#include "planner/fit/thresholds.h"
#include "planner/layer_load.h"

namespace hearth {
namespace {

// The inputs have outliers, which 4 bits would not survive. The loadings do not.
constexpr WeightType kReduceType = WeightType::kQ8_0;
constexpr WeightType kExpandType = WeightType::kQ4_0;

// Ranks are compared at about the recall that a KL budget ends up asking for.
constexpr double kUsualRecall = 0.97;

// A score is a predicted pre-activation, in units of the error of that prediction.
constexpr float kLowestScore = -8;
constexpr float kScoreStep = 1.0F / 32;
constexpr size_t kScoreBins = 512;

// Between them, the ranks to try grow by a third or a half.
size_t next_rank(size_t rank) { return rank + std::max(kGroup, std::bit_floor(rank) / 2); }

// Every threshold that finds enough of the active neurons, the lowest first. Bin b holds the scores
// above step b, up to and including the next step.
std::vector<Candidate> score_ladder(const FfnSpec& ffn, const Activity& activity,
                                    const Table& scores, std::span<const float> down_norms,
                                    size_t rank) {
  struct Bin {
    double all = 0, active = 0, squares = 0;
  };
  std::vector<Bin> bins(kScoreBins);
  for (size_t at = 0; at < scores.values.size();) {
    for (size_t i = 0; i < scores.columns; ++i, ++at) {
      const float from_top = kScoreBins - (scores.values[at] - kLowestScore) / kScoreStep;
      Bin& bin =
          bins[kScoreBins - 1 -
               static_cast<size_t>(from_top > 0 ? std::min<float>(from_top, kScoreBins - 1) : 0)];
      const float size = activity.value(at) * down_norms[i];
      bin = {bin.all + 1, bin.active + (activity.value(at) != 0 ? 1 : 0),
             bin.squares + size * size};
    }
  }
  const auto total = static_cast<double>(scores.values.size());
  double active = 0;
  for (const Bin& bin : bins) active += bin.active;
  const size_t own_bytes =
      info(kReduceType).bytes(rank * ffn.width()) + info(kExpandType).bytes(rank * ffn.neurons());
  std::vector<Candidate> ladder;
  Bin missed;
  for (size_t step = 1; step < kScoreBins; ++step) {
    const Bin& bin = bins[step - 1];
    missed = {missed.all + bin.all, missed.active + bin.active, missed.squares + bin.squares};
    const double recall = 1 - missed.active / std::max(active, 1.0);
    if (static_cast<float>(recall) < kMinRecall || active == 0) break;
    const RowShares shares = RowShares::of(Selector::kPredictor, 1 - missed.all / total,
                                           (active - missed.active) / total);
    ladder.push_back({{Selector::kPredictor, kLowestScore + static_cast<float>(step) * kScoreStep},
                      static_cast<float>(own_bytes + ffn_cost(ffn, shares, false)),
                      static_cast<float>(shares.down),
                      static_cast<float>(missed.squares / activity.tokens()),
                      static_cast<float>(recall)});
  }
  return ladder;
}

std::vector<double> column_variances(const Table& table) {
  std::vector<double> sums(table.columns);
  std::vector<double> squares(table.columns);
  for (size_t token = 0; token < table.rows; ++token) {
    const std::span<const float> row = table.row(token);
    for (size_t i = 0; i < row.size(); ++i) {
      sums[i] += row[i];
      squares[i] += static_cast<double>(row[i]) * row[i];
    }
  }
  for (size_t i = 0; i < sums.size(); ++i)
    squares[i] = squares[i] / table.rows - std::pow(sums[i] / table.rows, 2);
  return squares;
}

struct NeuronSpreads {
  NeuronSpreads(const Table& weights, const Table& inputs, const Activity& activity) {
    constexpr double kUnstirred =
        1e-4;  // Of the variance that its weights would give typical inputs.
    std::vector<double> by_input = column_variances(inputs);
    std::ranges::sort(by_input);
    for (const double variance : column_variances(activity.raw)) {
      const std::span<const float> row = weights.row(importance.size());
      const double least = kUnstirred * by_input[by_input.size() / 2] *
                           std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
      if (variance < least) unstirred.push_back(importance.size());
      importance.push_back(static_cast<float>(1 / std::sqrt(std::max({variance, least, 1e-12}))));
    }
  }

  std::vector<float> importance;  // An error counts by its size against the neuron's spread.
  // These listen to something that the text never had, so nothing can be learnt of them.
  std::vector<size_t> unstirred;
};

// The fit's predictions for some tokens, as its rank grows.
class GrowingPrediction {
 public:
  GrowingPrediction(const LowRankFit& fit, std::span<const float> at_mean, Table inputs,
                    ThreadPool& pool)
      : fit_(fit), pool_(pool), values_(inputs.rows, at_mean.size()) {
    for (size_t token = 0; token < inputs.rows; ++token) {
      std::ranges::transform(inputs.row(token), fit.mean, inputs.row(token).begin(), std::minus());
      std::ranges::copy(at_mean, values_.row(token).begin());
    }
    hidden_ = row_products(inputs, fit.directions, pool);
  }

  const Table& at_rank(size_t rank) {
    const size_t first = std::exchange(rank_, rank);
    const Table more =
        row_products(hidden_.some_columns(first, rank - first),
                     fit_.loadings.some_rows(first, rank - first).transposed(), pool_);
    std::ranges::transform(values_.values, more.values, values_.values.begin(), std::plus());
    return values_;
  }

 private:
  const LowRankFit& fit_;
  ThreadPool& pool_;
  Table hidden_;
  Table values_;
  size_t rank_ = 0;
};

// score = prediction * scale + offset, for each neuron.
struct Scoring {
  // Near the usual threshold, the error that a skipped neuron is expected to cause grows e-fold for
  // each 0.4 of its score, and with the square of its reach. The offsets even that out.
  Scoring(const Table& predictions, const Table& truth, std::span<const float> reach,
          std::span<const size_t> always) {
    constexpr float kScorePerLogReach = 0.8F;
    Table errors = predictions;
    std::ranges::transform(errors.values, truth.values, errors.values.begin(), std::minus());
    for (const float spread : typical_sizes(errors)) {
      scales.push_back(1 / std::max(spread, 1e-6F));
      offsets.push_back(kScorePerLogReach *
                        std::log(reach[offsets.size()] / scales.back() + 1e-20F));
    }
    const float mean =
        std::reduce(offsets.begin(), offsets.end()) / static_cast<float>(offsets.size());
    for (float& offset : offsets) offset = std::clamp(offset - mean, -1.0F, 1.0F);
    for (const size_t neuron : always)
      std::tie(scales[neuron], offsets[neuron]) = std::pair(0, kScoreBins);
  }

  Table apply(Table predictions) const {
    for (size_t token = 0; token < predictions.rows; ++token) {
      const std::span<float> row = predictions.row(token);
      for (size_t i = 0; i < row.size(); ++i) row[i] = row[i] * scales[i] + offsets[i];
    }
    return predictions;
  }

  std::vector<float> scales, offsets;
};

Predictor store_predictor(const PredictorJob& job, const LowRankFit& fit, const Table& at_mean,
                          const Scoring& scoring, size_t rank) {
  const FfnSpec& ffn = job.bench.ffn();
  // The bias must cancel the mean under the weights as they are stored.
  Table reduce = fit.directions.some_rows(0, rank);
  std::vector<std::byte> stored(info(kReduceType).bytes(reduce.values.size()));
  encode_weights(kReduceType, reduce.values, stored);
  decode_weights(kReduceType, stored, reduce.values);
  std::vector<float> reduce_bias(rank);
  for (size_t i = 0; i < rank; ++i) {
    reduce_bias[i] = static_cast<float>(
        -std::inner_product(fit.mean.begin(), fit.mean.end(), reduce.row(i).begin(), 0.0));
  }
  Table expand = fit.loadings.some_rows(0, rank).transposed();
  for (size_t i = 0; i < expand.rows; ++i) {
    for (float& weight : expand.row(i)) weight *= scoring.scales[i];
  }
  SealedGgufWriter writer;
  writer.add_tensor("reduce", kReduceType, rank, reduce.values);
  writer.add_tensor("reduce_bias", WeightType::kF32, 1, reduce_bias);
  writer.add_tensor("expand", kExpandType, expand.rows, expand.values);
  writer.add_tensor("expand_bias", WeightType::kF32, 1, scoring.apply(at_mean).values);
  AtomicFile file(job.file);
  writer.write(file);
  TensorTable tensors = read_sealed_gguf(job.file).tensors;
  return {tensors.take("reduce", {rank, ffn.width()}), tensors.take("reduce_bias", {1, rank}),
          tensors.take("expand", {ffn.neurons(), rank}),
          tensors.take("expand_bias", {1, ffn.neurons()})};
}

}  // namespace

void fit_predictor(const PredictorJob& job, LayerFit& fit) {
  const FfnSpec& ffn = job.bench.ffn();
  ThreadPool& pool = job.bench.pool();
  const size_t max_rank =
      std::min({job.max_rank, ffn.width() / 2, ffn.neurons() / 2}) / kGroup * kGroup;
  if (max_rank == 0) return;
  Table weights;
  weights.rows = ffn.neurons();
  weights.columns = ffn.width();
  weights.values = read_floats(ffn.activated());
  const NeuronSpreads spreads(weights, job.inputs, job.activity);
  const LowRankFit low_rank =
      fit_low_rank(std::move(weights), spreads.importance, job.inputs, max_rank, pool);
  Table mean(1, ffn.width());
  mean.values = low_rank.mean;
  const Table at_mean = job.bench.activity(mean).raw;

  const Thresholding& weighed = fit.profile.thresholding;
  const std::span<const float> reach = ffn.gated() ? weighed.lead_weights : weighed.down_weights;
  const Activity held_out = job.bench.activity(job.held_out);
  GrowingPrediction on_fit(low_rank, at_mean.values, job.inputs.thinned(job.activity.tokens()),
                           pool);
  GrowingPrediction on_held_out(low_rank, at_mean.values, job.held_out.thinned(held_out.tokens()),
                                pool);
  float best_cost = fit.candidates[0].cost;
  size_t best_rank = 0;
  std::optional<Scoring> best_scoring;
  for (size_t rank = 0; rank < max_rank;) {
    rank = std::min(next_rank(rank), max_rank);
    Scoring scoring(on_fit.at_rank(rank), job.activity.raw, reach, spreads.unstirred);
    const Table scores = scoring.apply(on_held_out.at_rank(rank));
    for (const Candidate& candidate :
         score_ladder(ffn, held_out, scores, weighed.down_weights, rank)) {
      if (candidate.recall < kUsualRecall || candidate.cost >= best_cost) continue;
      best_cost = candidate.cost;
      best_rank = rank;
    }
    if (best_rank == rank) best_scoring = std::move(scoring);
  }
  if (!best_scoring) return;

  fit.profile.predictor = store_predictor(job, low_rank, at_mean, *best_scoring, best_rank);
  const Table scores = job.bench.scores(fit.profile.predictor, job.held_out);
  for (const Candidate& candidate :
       score_ladder(ffn, held_out, scores, weighed.down_weights, best_rank)) {
    if (candidate.cost < fit.candidates[0].cost) fit.candidates.push_back(candidate);
  }
}

}  // namespace hearth
