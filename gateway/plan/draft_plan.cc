#include "gateway/plan/draft_plan.h"

#include <algorithm>

#include "common/base/log.h"
#include "common/base/resources.h"
#include "gateway/plan/card_split.h"

namespace hearth {
namespace {

// Of the plan as it would be with another drafter.
SplitCost cost_with_drafter(Plan& plan, DraftOptions draft, Hardware& hardware,
                            std::optional<size_t> budget) {
  std::swap(plan.draft, draft);
  const SplitCost cost = split_cost(plan, hardware, budget);
  std::swap(plan.draft, draft);
  return cost;
}

// A head's weights push the model's own to the CPU, which its drafts must win back.
bool has_room_for_head(Plan& plan, Hardware& hardware, std::optional<size_t> budget) {
  constexpr double kMostSlowdown = 1.15;
  const SplitCost with = split_cost(plan, hardware, budget);
  if (!hardware.card) return with.ram_bytes <= memory_limits().total;
  const SplitCost without = cost_with_drafter(plan, {.ngrams = true}, hardware, budget);
  return !with.misses_the_card && with.step.seconds <= kMostSlowdown * without.step.seconds;
}

// Its split stays if its drafts turn out not to pay, so that must cost little too.
bool hot_drafts_pay(Plan& plan, Hardware& hardware, std::optional<size_t> budget) {
  constexpr double kLeastGain = 1.1;
  constexpr double kMostSlowdown = 1.05;
  const PlanOptions& options = plan.options.plan;
  if (!hardware.card || plan.model.has_experts() || !plan.options.model.has_magnitudes() ||
      options.hot_fraction || options.hot_order == HotOrder::kFiring)
    return false;
  const SplitCost without = split_cost(plan, hardware, budget);
  if (without.whole || without.misses_the_card) return false;
  const SplitCost with = cost_with_drafter(plan, {.kind = DraftKind::kHot}, hardware, budget);
  const DraftForecast forecast =
      forecast_drafts(with.step, with.step.hot_seconds, hot_acceptance(with.hot_fraction),
                      plan.limits.draft_tokens);
  return with.has_all_layers && with.step.seconds <= kMostSlowdown * without.step.seconds &&
         forecast.tokens_per_second * without.step.seconds >= kLeastGain;
}

}  // namespace

size_t draft_length(const Plan& plan) {
  if (!plan.draft.any()) return 0;
  // A recurrent layer holds each token's inputs, for every sequence.
  const bool holds = std::ranges::any_of(plan.model.layers, held_bytes);
  return plan.draft.max_tokens.value_or(std::max<size_t>(plan.draft.min_tokens, holds ? 7 : 15));
}

size_t second_model_weights(const Plan& plan) {
  const Model* model = plan.draft.model.get();
  if (model == nullptr) return 0;
  return model->loaded_bytes() -
         (model->shares_output() ? model->output_head().loaded_bytes() : 0) -
         (model->mtp && model->mtp->shares_embedding ? model->embedding.loaded_bytes() : 0);
}

size_t second_model_bytes(const Plan& plan, const Hardware& hardware, bool head_on_gpu) {
  const Model* model = plan.draft.model.get();
  if (model == nullptr) return 0;
  return total_vram(second_model_buffers(*model, second_model_limits(plan.step_limits(hardware)),
                                         head_on_gpu || !model->shares_output()));
}

size_t budget_beside_drafter(const Plan& plan, const Hardware& hardware, size_t budget) {
  return budget - (hardware.card ? std::min(budget, second_model_bytes(plan, hardware)) : 0);
}

bool settle_drafter(Plan& plan, Hardware& hardware, std::optional<size_t> budget) {
  DraftOptions& draft = plan.draft;
  if (draft.model && draft.model->positions.present() &&
      draft.model->context_limit < plan.limits.context) {
    bad_input("the draft model has learned only {} positions; lower --ctx to that",
              draft.model->context_limit);
  }
  if (!draft.automatic) return false;
  if (draft.kind == DraftKind::kMtp) {
    if (has_room_for_head(plan, hardware, budget)) return false;
    log::info("the MTP head would take too much of the memory; --draft mtp uses it anyway");
    draft.drop_model();
    return true;
  }
  if (!hot_drafts_pay(plan, hardware, budget)) return false;
  draft.kind = DraftKind::kHot;
  return true;
}

DraftForecast forecast_drafts(const Plan& plan, const Hardware& hardware, const Prediction& step,
                              const Speeds& speeds, double acceptance) {
  double round = plan.draft.kind == DraftKind::kHot ? step.hot_seconds : 0;
  if (const Model* model = plan.draft.model.get()) {
    round = second_model_seconds(
        *model, second_model_limits(plan.step_limits(hardware)), plan.uses_cuda(),
        model->shares_output() ? plan.split.head_on_gpu : plan.uses_cuda(), speeds);
  }
  return forecast_drafts(step, round, acceptance, plan.limits.draft_tokens);
}

}  // namespace hearth
