#include "planner/fit/thresholds.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "planner/layer_load.h"

namespace hearth {
namespace {

// Reading the follower pays if the error that it is expected to save is worth one more row. For a
// normally distributed follower, that is at 1.27 times the threshold for `down`.
constexpr float kLeadMargin = 1.27F;

// A size's bin is the top of its bits: 16 to an octave.
constexpr int kBinShift = 19;
constexpr size_t kSizeBins = size_t{1} << (31 - kBinShift);

size_t bin_of(float size) { return (std::bit_cast<uint32_t>(size) & 0x7FFFFFFFU) >> kBinShift; }

// By the largest threshold that a neuron of a token would pass.
struct SizeBin {
  double followed = 0;
  double fired = 0;
  double squares = 0;
};

std::vector<SizeBin> count_sizes(const Activity& activity, const Thresholding& thresholding) {
  const Table& leads = thresholding.up_leads ? activity.up : activity.opened;
  std::vector<SizeBin> bins(kSizeBins);
  for (size_t at = 0; at < leads.values.size();) {
    for (size_t i = 0; i < activity.neurons(); ++i, ++at) {
      const float size = activity.value(at) * thresholding.down_weights[i];
      const size_t lead_bin = thresholding.lead_weights.empty()
                                  ? kSizeBins - 1
                                  : bin_of(leads.values[at] * thresholding.lead_weights[i]);
      ++bins[lead_bin].followed;
      SizeBin& bin = bins[std::min(lead_bin, bin_of(size))];
      ++bin.fired;
      bin.squares += size * size;
    }
  }
  return bins;
}

std::vector<Candidate> threshold_ladder(const FfnSpec& ffn, const Activity& activity,
                                        const Thresholding& thresholding) {
  constexpr double kMinStep = 0.003;  // In the share of neurons that fire.
  const std::vector<SizeBin> bins = count_sizes(activity, thresholding);
  const auto total = static_cast<double>(activity.opened.values.size());
  const double nonzero = total - bins[0].fired;
  std::vector<Candidate> ladder;
  SizeBin below;
  double last_fired = nonzero;
  for (uint32_t bin = 1; bin < bin_of(INFINITY); ++bin) {
    const SizeBin& passed = bins[bin - 1];
    below = {below.followed + passed.followed, below.fired + passed.fired,
             below.squares + passed.squares};
    const double fired = total - below.fired;
    if (last_fired - fired <= kMinStep * nonzero) continue;
    last_fired = fired;
    const RowShares shares{1, 1 - below.followed / total, fired / total};
    ladder.push_back({{Selector::kThreshold, std::bit_cast<float>(bin << kBinShift)},
                      static_cast<float>(ffn_cost(ffn, shares, thresholding.up_leads)),
                      static_cast<float>(shares.down),
                      static_cast<float>(below.squares / activity.tokens())});
  }
  return ladder;
}

Thresholding weigh(const Activity& activity, std::span<const float> down_norms, bool up_leads) {
  Thresholding thresholding{up_leads, {}, {down_norms.begin(), down_norms.end()}};
  if (activity.up.rows == 0) return thresholding;
  thresholding.lead_weights = typical_sizes(up_leads ? activity.opened : activity.up);
  for (size_t i = 0; i < down_norms.size(); ++i)
    thresholding.lead_weights[i] *= down_norms[i] / kLeadMargin;
  return thresholding;
}

// The ladders are compared where the first one lets about half of the neurons fire.
bool is_cheaper(const std::vector<Candidate>& second, const std::vector<Candidate>& first) {
  const auto middle =
      std::ranges::find_if(first, [](const Candidate& it) { return it.fired <= 0.5; });
  if (middle == first.end()) return false;
  const auto after = std::ranges::upper_bound(second, middle->error, {}, &Candidate::error);
  if (after == second.begin() || after == second.end()) return false;
  const Candidate& before = after[-1];
  const float along = (middle->error - before.error) / (after->error - before.error);
  return std::lerp(before.cost, after->cost, along) < middle->cost;
}

}  // namespace

std::vector<float> typical_sizes(const Table& table) {
  std::vector<float> sizes(table.columns);
  for (size_t token = 0; token < table.rows; ++token) {
    const std::span<const float> row = table.row(token);
    for (size_t i = 0; i < sizes.size(); ++i) sizes[i] += row[i] * row[i];
  }
  for (float& size : sizes) size = std::sqrt(size / static_cast<float>(table.rows));
  const float least =
      std::reduce(sizes.begin(), sizes.end()) / static_cast<float>(4 * sizes.size());
  for (float& size : sizes) size = std::max(size, least);
  return sizes;
}

LayerFit fit_thresholds(const FfnSpec& ffn, const Activity& activity,
                        std::span<const float> down_norms, ThreadPool& pool) {
  // Behind a ReLU, the gate's zeros are too good to give up.
  const size_t ways = ffn.gated() && !ffn.activation.is_relu() ? 2 : 1;
  std::vector<LayerFit> fits(ways);
  pool.run(ways, [&](size_t way, size_t /*slot*/) {
    fits[way].profile.thresholding = weigh(activity, down_norms, way == 1);
    fits[way].candidates = threshold_ladder(ffn, activity, fits[way].profile.thresholding);
  });
  LayerFit fit =
      std::move(fits[ways == 2 && is_cheaper(fits[1].candidates, fits[0].candidates) ? 1 : 0]);

  std::vector<float>& magnitudes = fit.profile.magnitudes;
  magnitudes.resize(activity.neurons());
  size_t nonzero = 0;
  for (size_t at = 0; at < activity.opened.values.size();) {
    for (size_t i = 0; i < magnitudes.size(); ++i, ++at) {
      magnitudes[i] += activity.value(at) * activity.value(at);
      nonzero += activity.value(at) != 0 ? 1 : 0;
    }
  }
  for (size_t i = 0; i < magnitudes.size(); ++i) {
    magnitudes[i] =
        std::sqrt(magnitudes[i] / static_cast<float>(activity.tokens())) * down_norms[i];
  }
  const double share =
      static_cast<double>(nonzero) / static_cast<double>(activity.opened.values.size());
  const Candidate all{
      {}, static_cast<float>(ffn_cost(ffn, {1, share, share}, false)), static_cast<float>(share)};
  fit.candidates.insert(fit.candidates.begin(), all);
  return fit;
}

}  // namespace hearth
