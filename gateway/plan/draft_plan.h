#pragma once

#include "gateway/plan/plan.h"
#include "planner/draft_speed.h"

// What a plan's drafter takes and gains. The plan must have its limits, unless a function says not.
namespace hearth {

// Before the limits: the most tokens of one draft, or 0 with no drafter.
size_t draft_length(const Plan& plan);

// Before the limits too: of the weights that a second model does not share, or 0.
size_t second_model_weights(const Plan& plan);

// All that it takes. An MTP head's output norm lies with the model's head.
size_t second_model_bytes(const Plan& plan, const Hardware& hardware, bool head_on_gpu = true);

// What a card's budget leaves for the model itself.
size_t budget_beside_drafter(const Plan& plan, const Hardware& hardware, size_t budget);

// Decides what `--draft auto` stands for, and returns whether the limits must be chosen again. A
// second model that cannot follow the context is bad input.
bool settle_drafter(Plan& plan, Hardware& hardware, std::optional<size_t> budget);

// After the split, whose step is as predicted.
DraftForecast forecast_drafts(const Plan& plan, const Hardware& hardware, const Prediction& step,
                              const Speeds& speeds, double acceptance);

}  // namespace hearth
