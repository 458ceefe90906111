#include "gateway/plan/context.h"

#include <algorithm>
#include <numeric>

#include "common/base/function_ref.h"
#include "common/base/resources.h"
#include "common/base/size_text.h"
#include "gateway/plan/card_split.h"
#include "gateway/plan/draft_plan.h"

namespace hearth {
namespace {

constexpr size_t kContextStep = 4096;

// Of shared memory, for the inputs that a step observes.
constexpr size_t kObservedBytes = size_t{128} << 20;

// Rings give up reusing a prefix at every page, so they must save half of a context. And each
// sequence has its own, so together they must not outgrow the pages that they replace.
bool prefers_rings(const Plan& plan) {
  const size_t window = sliding_window(plan.model);
  if (window == 0 || plan.options.instruments.observe) return false;
  const EngineLimits& limits = plan.limits;
  return 2 * ring_pages(window) <= pages_for(limits.context) &&
         limits.sequences * ring_pages(window) <= limits.kv_pages();
}

// `room` is for the KV cache and the slots, if the cache's size is left to memory.
void set_limits(Plan& plan, size_t context, uint64_t room) {
  const PlanOptions& options = plan.options.plan;
  const Model& model = plan.model;
  EngineLimits& limits = plan.limits = {.vocabulary = model.vocabulary,
                                        .context = context,
                                        .sequences = options.sequences,
                                        .draft_tokens = draft_length(plan)};
  // Prefixes fill the cache in time, so a long context that nobody asked for must not swell it.
  const size_t most_pages =
      options.context != 0
          ? limits.kv_pages()
          : std::min(limits.kv_pages(),
                     pages_for(std::max(2 * context, limits.sequences * kContextStep)));
  if (options.kv_tokens) limits.kv_tokens = std::max(*options.kv_tokens, context);
  plan.state_format = {options.kv_type, prefers_rings(plan)};
  const auto [per_page, per_slot] = plan.state_with_drafter();
  limits.has_state = per_slot > 0;
  if (options.kv_tokens == 0U) {
    const size_t pages =
        (room - std::min(room, limits.sequences * per_slot)) / std::max<size_t>(per_page, 1);
    limits.kv_tokens = std::max(std::min(pages, most_pages) * kPageTokens, context);
  }
  limits.step_tokens = std::min(kUsualStepTokens, limits.sequences * context);
  if (plan.options.instruments.observe) {
    const size_t token_bytes = model.layers.size() * model.width * sizeof(float);
    limits.step_tokens =
        std::min(limits.step_tokens, std::max(limits.logit_rows, kObservedBytes / token_bytes));
  }
  plan.own_step_tokens = limits.step_tokens;
}

// `cost_at` tells what a context would take. On a card, its KV cache pushes weights to the CPU.
size_t longest_cheap_context(ContextRange range, FunctionRef<SplitCost(size_t)> cost_at) {
  constexpr double kLeastSpeed = 0.95;
  const SplitCost base = cost_at(range.least);
  const MemoryLimits memory = memory_limits();
  // Half of the spare RAM is left for checkpoints and other programs. A model that this machine
  // cannot hold is being planned for another.
  const uint64_t ram =
      base.ram_bytes > memory.total
          ? UINT64_MAX
          : std::midpoint<uint64_t>(base.ram_bytes,
                                    std::max<uint64_t>(memory.available, base.ram_bytes));
  const auto is_cheap = [&](size_t context) {
    const SplitCost cost = cost_at(context);
    // A model whose layers just fit on the card would lose far more on its prompts.
    return cost.ram_bytes <= ram && cost.whole == base.whole && !cost.misses_the_card &&
           cost.has_all_layers == base.has_all_layers &&
           kLeastSpeed * cost.step.seconds <= base.step.seconds;
  };
  if (base.misses_the_card) return range.least;
  if (is_cheap(range.most)) return range.most;
  while (range.most - range.least > kContextStep) {
    const size_t middle =
        range.least + ceil_div(range.most - range.least, kContextStep) / 2 * kContextStep;
    (is_cheap(middle) ? range.least : range.most) = middle;
  }
  return range.least;
}

}  // namespace

ContextRange default_contexts(const Model& model) {
  constexpr size_t kLongestDefault = 32768;
  ContextRange range{std::min(kContextStep, model.context_limit),
                     std::min(kLongestDefault, model.context_limit)};
  // LongRoPE turns every position otherwise if the context is beyond its original one.
  const Rope& rope = model.ropes[0];
  if (!rope.long_divisors.empty() && rope.original_context >= static_cast<double>(range.least))
    range.most =
        static_cast<size_t>(std::min(static_cast<double>(range.most), rope.original_context));
  return range;
}

void choose_limits(Plan& plan, Hardware& hardware, std::optional<size_t> budget) {
  const PlanOptions& options = plan.options.plan;
  // By default, the KV cache takes one context, or up to half of what the weights leave.
  const uint64_t memory = hardware.card ? *budget : memory_limits().available;
  const uint64_t room =
      (memory - std::min(memory, plan.model.loaded_bytes() + second_model_weights(plan))) / 2;
  ContextRange range{options.context_for(plan.model), options.context_for(plan.model)};
  if (options.context == 0) {
    range.least = std::clamp(round_up(options.wanted_context, kContextStep),
                             default_contexts(plan.model).least, range.most);
    if (options.kv_tokens > 0U)
      range.most = std::clamp(*options.kv_tokens, range.least, range.most);
  }
  if (options.kv_tokens > 0U && *options.kv_tokens < range.least) {
    bad_input("--kv-tokens is {}, which is less than the context of {}; raise it or lower --ctx",
              *options.kv_tokens, range.least);
  }
  const auto cost_at = [&](size_t context) {
    set_limits(plan, context, room);
    return split_cost(plan, hardware, budget);
  };
  set_limits(plan, range.least == range.most ? range.most : longest_cheap_context(range, cost_at),
             room);
}

size_t count_checkpoints(const Plan& plan) {
  constexpr uint64_t kMostBytes = uint64_t{4} << 30;
  if (!plan.limits.has_state) return 0;
  const uint64_t available = memory_limits().available;
  const uint64_t room =
      std::min(kMostBytes, (available - std::min<uint64_t>(available, plan.ram_bytes)) / 2);
  const size_t each = plan.state_with_drafter().per_slot;
  const size_t count =
      plan.options.plan.checkpoints.value_or(std::clamp<size_t>(room / each, 1, 64));
  if (count * each > memory_limits().total) {
    bad_input("--checkpoints is {}, which takes {}; that is more than this machine's RAM", count,
              size_text(count * each));
  }
  return count;
}

}  // namespace hearth
