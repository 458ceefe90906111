#include "gateway/plan/expert_plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/base/resources.h"
#include "common/kernels/expert.h"
#include "gateway/plan/plan.h"
#include "planner/expert_split.h"

namespace hearth {
namespace {

// On public traces, swaps beyond 16 a token gain under a point.
size_t swaps_at_once(size_t slot_bytes) {
  constexpr size_t kSharedBytes = size_t{128} << 20;
  return std::clamp<size_t>(kSharedBytes / slot_bytes, 1, 16);
}

// The most used first. With nothing to tell them apart, every layer gets as many.
std::vector<uint32_t> rank_experts(const Plan& plan) {
  std::vector<uint32_t> ranked;
  const size_t each_layer = plan.model.routing().experts;
  const std::vector<ExpertLayer> layers = expert_layers(plan.model);
  for (size_t expert = 0; expert < each_layer; ++expert) {
    for (const ExpertLayer& layer : layers) {
      if (layer.index >= plan.experts.first_cached_layer)
        ranked.push_back(layer.index * each_layer + expert);
    }
  }
  const std::vector<float> rates = plan.experts.usage.rates();
  std::ranges::stable_sort(ranked, std::greater(), [&](uint32_t expert) { return rates[expert]; });
  return ranked;
}

void fill_slots(Plan& plan) {
  ExpertPlan& experts = plan.experts;
  const size_t each_layer = plan.model.routing().experts;
  experts.occupants = rank_experts(plan);
  experts.occupants.resize(plan.split.expert_slots);
  std::ranges::reverse(experts.occupants);  // Long steps borrow the first slots.
  // In a fixed cache they lie in the file's order, and with no gaps, which would cost RAM on
  // `host`.
  if (!experts.adaptive()) std::ranges::sort(experts.occupants);
  size_t offset = 0;
  for (const uint32_t expert : experts.occupants) {
    experts.places[expert].start = offset / ExpertPlace::kUnit;
    const auto& spec = std::get<ExpertsSpec>(plan.model.layers[expert / each_layer].feed_forward);
    offset += experts.adaptive() ? experts.slot_bytes : Expert::shape_of(spec.experts[0]).bytes();
  }
}

}  // namespace

void choose_expert_cache(Plan& plan, const ExpertPlanner& planner, const Hardware& hardware) {
  const std::optional<ExpertCacheKind> asked = plan.options.plan.expert_cache;
  const Instruments& instruments = plan.options.instruments;
  // A recording must be of a placement that its replay finds again.
  const bool repeats = instruments.interceptor != nullptr || instruments.fixed_split != nullptr;
  const bool wanted = !repeats && (asked ? asked == ExpertCacheKind::kAdaptive : plan.uses_cuda());
  ExpertPlan& experts = plan.experts;
  experts = {.usage = repeats ? ExpertUsage(plan.model) : ExpertUsage::cached(plan.model),
             .keeps_usage = wanted,
             .cached = planner.cached_experts(plan.split),
             .first_cached_layer = planner.first_cached_layer(plan.split),
             .slot_bytes = slot_bytes(plan.model)};
  if (!wanted || plan.split.expert_slots == 0 || plan.split.expert_slots == experts.cached) return;
  if (!hardware.all_lend()) {
    experts.why_fixed = ", since a CPU worker cannot lend";
    return;
  }
  DeviceSplit copying = plan.split;
  copying.copies_experts = true;
  const size_t swaps = swaps_at_once(experts.slot_bytes);
  const size_t in_transit = (swaps + kRingSlots * hardware.lend.size()) * experts.slot_bytes;
  // The copies are not worth swapping for, so this goes by the RAM that is free.
  const MemoryLimits memory = memory_limits();
  if (!asked && planner.ram_bytes(copying) + in_transit > memory.available &&
      planner.ram_bytes(plan.split) <= memory.total) {
    experts.why_fixed = ", since RAM has no room for the hot experts too";
    return;
  }
  plan.split = planner.adopt(std::move(copying));
  experts.swaps = swaps;
}

void place_experts(Plan& plan) {
  ExpertPlan& experts = plan.experts;
  const size_t each_layer = plan.model.routing().experts;
  const std::span<const double> shares = plan.cpu_shares;
  experts.places.resize(plan.model.layers.size() * each_layer);
  experts.held.assign(plan.model.layers.size(), std::vector<std::vector<uint32_t>>(shares.size()));
  fill_slots(plan);
  for (const ExpertLayer& layer : expert_layers(plan.model)) {
    std::vector<std::vector<uint32_t>>& held = experts.held[layer.index];
    std::vector<double> loads(shares.size());  // If each took one more.
    for (uint32_t number = 0; number < each_layer; ++number) {
      ExpertPlace& place = experts.places[layer.index * each_layer + number];
      if (place.hot() && !experts.adaptive()) continue;
      for (size_t i = 0; i < shares.size(); ++i)
        loads[i] = static_cast<double>(held[i].size() + 1) / shares[i];
      place.worker = std::ranges::min_element(loads) - loads.begin();
      place.position = held[place.worker].size();
      held[place.worker].push_back(number);
    }
  }
}

double expected_hit_share(const ExpertUsage& usage, size_t slots, size_t experts, bool adaptive) {
  if (slots >= experts) return 1;
  const double held = static_cast<double>(slots) / static_cast<double>(experts);
  double fixed = held;
  if (usage.known()) {
    std::vector<float> rates = usage.rates();
    std::ranges::sort(rates, std::greater());
    fixed = std::reduce(rates.begin(), rates.begin() + slots, 0.0) /
            std::max(std::reduce(rates.begin(), rates.end(), 0.0), 1e-30);
  }
  // This follows the middle one of three public traces, OLMoE's, within two points.
  const double following = 1 - std::pow(1 - std::pow(held, 0.6), 1.6);
  return adaptive ? std::max(following, fixed) : fixed;
}

}  // namespace hearth
