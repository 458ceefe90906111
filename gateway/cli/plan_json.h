#pragma once

#include "common/base/json.h"
#include "gateway/engine/engine_stats.h"
#include "gateway/plan/plan.h"

namespace hearth {

// The keys that say what ran where.
inline Json describe_plan(const Plan& plan) {
  Json json = {{"hot_neurons", plan.hot_neurons()},
               {"cold_neurons", plan.cold_neurons()},
               {"device", plan.device()},
               {"quality", info(plan.options.model.quality).name},
               {"gpu_layers", plan.gpu_layers()},
               {"vram_bytes", plan.vram_bytes()},
               {"step_tokens", plan.limits.step_tokens},
               {"context", plan.limits.context},
               {"drafters", plan.draft.names()}};
  if (!plan.model.has_experts()) return json;
  json["expert_slots"] = plan.split.expert_slots;
  json["expert_cache"] = plan.experts.adaptive() ? "adaptive" : "fixed";
  return json;
}

// The keys that say how some decoding went.
inline Json describe_load(const EngineStats::Phase& decode) {
  return {{"gpu_load_share", decode.gpu_load_share()},
          {"expert_uploads_per_token", decode.expert_uploads_per_token()},
          {"decode_tokens_per_s", decode.tokens_per_second()},
          {"drafted_tokens", decode.drafted_tokens},
          {"accepted_tokens", decode.accepted_tokens}};
}

inline std::string drafts_text(const EngineStats::Phase& decode) {
  return fmt::format("{} of {} drafted tokens were accepted, which gave {:.2f} tokens a step",
                     decode.accepted_tokens, decode.drafted_tokens,
                     static_cast<double>(decode.tokens) / (decode.tokens - decode.accepted_tokens));
}

// For a mixture of experts.
inline std::string expert_load_text(const EngineStats::Phase& decode) {
  return fmt::format("{:.1f}% of the picks were hot, with {:.1f} uploads a token",
                     100 * decode.gpu_load_share(), decode.expert_uploads_per_token());
}

}  // namespace hearth
