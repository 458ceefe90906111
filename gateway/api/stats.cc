#include "gateway/api/stats.h"

#include <cmath>

namespace hearth {
namespace {

double share_of(uint64_t part, uint64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

void Endings::add_answer(FinishReason reason, const RequestCost& cost, size_t prompt,
                         size_t generated) {
  ++(reason == FinishReason::kStop ? stop : length);
  total_seconds.add(cost.queue_seconds + cost.prefill_seconds + cost.decode_seconds);
  prefill_seconds.add(cost.prefill_seconds);
  decode_seconds.add(cost.decode_seconds);
  prompt_tokens.add(static_cast<double>(prompt));
  generated_tokens.add(static_cast<double>(generated));
}

void Endings::add_failure(ErrorCode code) {
  switch (code) {
    case ErrorCode::kCancelled: ++abort; break;
    case ErrorCode::kExhausted: ++rejected; break;
    case ErrorCode::kUnavailable:
    case ErrorCode::kInternal: ++error; break;
    case ErrorCode::kBadInput: break;  // It never was a request.
  }
}

double ServiceStats::kv_usage() const { return share_of(engine.used_kv_pages, engine.kv_pages); }

double ServiceStats::density() const {
  if (!all_report(engine.decode.workers, &FfnStats::neurons_fired)) return NAN;
  return share_of(engine.decode.hot_fired + engine.decode.cold_fired, neurons_offered());
}

double ServiceStats::hot_share() const {
  if (std::isnan(density())) return NAN;
  return share_of(engine.decode.hot_fired, engine.decode.hot_fired + engine.decode.cold_fired);
}

std::string worker_name(size_t index) {
  return index == 0 ? "gpu" : fmt::format("cpu{}", index - 1);
}

}  // namespace hearth
