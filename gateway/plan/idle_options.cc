#include "gateway/plan/idle_options.h"

#include "common/base/log.h"

namespace hearth {

void warn_of_idle_options(const Plan& plan) {
  const PlanOptions& asked = plan.options.plan;
  const LaunchOptions& launch = plan.options.launch;
  const auto unless = [](bool matters, std::string_view reason,
                         std::initializer_list<std::pair<bool, const char*>> flags) {
    for (const auto& [is_given, flag] : flags) {
      if (is_given && !matters) log::warn("{} has no effect, since {}", flag, reason);
    }
  };
  bool has_cold_work = false;
  for (size_t layer = 0; layer < plan.model.layers.size(); ++layer) {
    for (size_t worker = 0; worker < launch.cpu_worker_count(); ++worker)
      has_cold_work |= plan.gives_work(layer, worker);
  }
  unless(has_cold_work, "the CPU worker holds nothing; --hot-fraction gives it a share",
         {{launch.transport == Transport::kGrpc, "--transport grpc"},
          {!launch.cpu_workers.empty(), "--cpu-worker"},
          {launch.cpu_threads > 0, "--cpu-threads"},
          {!launch.cpu_cores.empty(), "--cpu-cores"},
          {!asked.cpu_shares.empty(), "--cpu-shares"},
          {asked.hot_order.has_value(), "--hot-by"}});
  unless(plan.uses_cuda(), "no GPU is in use",
         {{launch.no_graph, "--no-graph"},
          {asked.vram_budget.value_or(0) > 0 && !has_cold_work, "--vram-budget"}});
  unless(plan.model.has_experts(), "the model has no experts",
         {{asked.expert_cache.has_value(), "--expert-cache"},
          {asked.stream_from.has_value(), "--stream-from"}});
  unless(plan.limits.has_state, "the model keeps no state beside its KV cache",
         {{asked.checkpoints.value_or(0) > 0, "--checkpoints"}});
  const DraftOptions& draft = plan.options.draft;
  unless(
      draft.any(), "drafts are off",
      {{draft.max_tokens.value_or(0) > 0, "--draft-max"}, {draft.min_tokens > 0, "--draft-min"}});
}

}  // namespace hearth
