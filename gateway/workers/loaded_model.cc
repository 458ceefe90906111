#include "gateway/workers/loaded_model.h"

#include "common/model/fingerprint.h"
#include "gateway/draft/speculator.h"
#include "gateway/plan/idle_options.h"
#include "gateway/workers/worker_group.h"

namespace hearth {
namespace {

std::unique_ptr<DraftSource> make_draft_source(const Plan& plan) {
  if (plan.draft.kind == DraftKind::kHot) return make_hot_source();
  if (plan.draft.model == nullptr) return nullptr;
  const size_t step_tokens = second_model_limits({.tokens = plan.limits.step_tokens}).tokens;
  return make_model_source({plan.link.draft.vocabulary, step_tokens, plan.link.draft.hidden_width},
                           plan.limits.sequences);
}

Engine::Options for_plan(Engine::Options options, const Plan& plan) {
  options.limits = plan.limits;
  options.policy.sparse_prompts = plan.options.model.sparse_prompt;
  // On a CPU a step's time grows with its tokens. On a GPU much of it goes to uploading cold
  // weights, however few the tokens, but the longest steps would still stall answers for seconds.
  options.policy.prompt_tokens_beside_decoding =
      !plan.uses_cuda()
          ? 64
          : std::max(kUsualStepTokens, plan.stream_from == SIZE_MAX ? 0 : plan.stream_from);
  options.choices.assign(plan.choices().begin(), plan.choices().end());
  if (plan.draft.any()) {
    options.drafter = std::make_shared<Speculator>(
        plan.limits, Speculator::Options{plan.draft.ngrams, plan.draft.min_tokens},
        make_draft_source(plan));
  }
  return options;
}

}  // namespace

// In braces, the arguments are evaluated in order.
LoadedModel::LoadedModel(const LoadOptions& options, const Model& model, Engine::Options engine,
                         const std::stop_token& stop)
    : LoadedModel{file_identities(model), start_workers(options, model, stop), std::move(engine)} {}

LoadedModel::LoadedModel(std::string identities, std::unique_ptr<WorkerGroup> workers,
                         Engine::Options engine)
    : plan_(workers->plan()),
      usage_(plan_),
      guard_(plan_.model, std::move(identities), engine.restart_attempts > 0),
      engine_(for_plan(std::move(engine), plan_), watched(std::move(workers)),
              [this](const std::stop_token& stop) { return restart(stop); }) {
  warn_of_idle_options(plan_);
}

std::unique_ptr<WorkerGroup> LoadedModel::watched(std::unique_ptr<WorkerGroup> workers) {
  workers->report_to(usage_);
  return workers;
}

std::unique_ptr<WorkerGroup> LoadedModel::restart(const std::stop_token& stop) {
  std::unique_ptr<WorkerGroup> workers;
  guard_.reload([&] { workers = restart_workers(plan_, stop); }, plan_.threads, stop);
  return watched(std::move(workers));
}

}  // namespace hearth
