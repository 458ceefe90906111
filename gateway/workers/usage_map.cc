#include "gateway/workers/usage_map.h"

#include <algorithm>
#include <cmath>

#include "gateway/steps/expert_traffic.h"

namespace hearth {
namespace {

constexpr size_t kNeuronCells = 64;
constexpr size_t kTokensPerPicture = 32;
constexpr double kHalfLifeTokens = 256;

uint8_t level_of(double share) {
  return share > 0
             ? static_cast<uint8_t>(std::lround(std::min(share, 1.0) * (UsageMap::kLevels - 1)))
             : 0;
}

}  // namespace

UsageMap::UsageMap(const Plan& plan)
    : plan_(plan),
      cold_fired_(plan.model.layers.size()),
      picks_(plan.experts.places.size()),
      rows_(plan.model.layers.size()) {
  for (const auto& [layer, ffn] : dense_layers(plan.model)) {
    const size_t hot =
        (plan.placement.layers[layer].hot.size() * kNeuronCells + ffn.neurons() / 2) /
        ffn.neurons();
    rows_[layer].hot.assign(hot, true);
    rows_[layer].hot.resize(kNeuronCells);
  }
  const size_t count = plan.model.routing().experts;
  for (const ExpertLayer& layer : expert_layers(plan.model)) {
    rows_[layer.index].has_experts = true;
    for (size_t i = 0; i < count; ++i)
      rows_[layer.index].hot.push_back(plan.experts.places[layer.index * count + i].hot());
  }
  for (Row& row : rows_) row.use.resize(row.hot.size());
}

void UsageMap::add(const StepRecord& step, const ExpertTraffic* experts) {
  tokens_ += static_cast<double>(step.tokens);
  hot_fired_ += static_cast<double>(step.gpu_total.neurons_fired);
  for (const StepRecord::CpuWorker& worker : step.cpu_workers) {
    for (size_t i = 0; i < worker.commands.size(); ++i) {
      if (const uint32_t layer = worker.commands[i].layer; layer < cold_fired_.size())
        cold_fired_[layer] += static_cast<double>(worker.results[i].neurons_fired);
    }
  }
  if (experts != nullptr) {
    for (const uint32_t pick : experts->picks()) ++picks_[pick];
  }
  unpublished_ += step.tokens;
  if (unpublished_ >= kTokensPerPicture) publish(experts);
}

void UsageMap::publish(const ExpertTraffic* experts) {
  {
    const std::lock_guard lock(mutex_);
    for (size_t layer = 0; layer < rows_.size(); ++layer) {
      Row& row = rows_[layer];
      if (row.has_experts && experts != nullptr) {
        draw_experts(layer, *experts, row);
      } else {
        draw_neurons(layer, row);
      }
    }
  }
  const double kept = std::exp2(-static_cast<double>(unpublished_) / kHalfLifeTokens);
  unpublished_ = 0;
  tokens_ *= kept;
  hot_fired_ *= kept;
  for (std::vector<double>* counts : {&cold_fired_, &picks_}) {
    for (double& count : *counts) count = count < 1e-3 ? 0 : count * kept;
  }
}

// An expert that is picked three times as often as an average one has the top level.
void UsageMap::draw_experts(size_t layer, const ExpertTraffic& experts, Row& row) const {
  const std::span<const double> picks =
      std::span(picks_).subspan(layer * row.hot.size(), row.hot.size());
  double mean = 0;
  for (const double count : picks) mean += count / static_cast<double>(picks.size());
  for (size_t i = 0; i < picks.size(); ++i) {
    row.hot[i] = experts.place(layer, i).hot();
    row.use[i] = level_of(picks[i] / (3 * mean));
  }
}

// The GPU worker counts the neurons that fire over all layers together.
void UsageMap::draw_neurons(size_t layer, Row& row) const {
  const Placement::Layer& placed = plan_.placement.layers[layer];
  size_t cold = 0;
  for (const std::vector<uint32_t>& share : placed.cold) cold += share.size();
  const double hot_share =
      plan_.model.has_experts()
          ? 1
          : hot_fired_ / tokens_ / static_cast<double>(std::max<size_t>(plan_.hot_neurons(), 1));
  const double cold_share =
      cold_fired_[layer] / tokens_ / static_cast<double>(std::max<size_t>(cold, 1));
  for (size_t i = 0; i < row.hot.size(); ++i)
    row.use[i] = level_of(row.hot[i] ? hot_share : cold_share);
}

std::vector<UsageMap::Row> UsageMap::rows() const {
  const std::lock_guard lock(mutex_);
  return rows_;
}

}  // namespace hearth
