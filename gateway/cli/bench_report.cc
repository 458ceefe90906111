#include "gateway/cli/bench_report.h"

#include <cmath>

#include "gateway/cli/plan_json.h"
#include "gateway/tools/breakdown.h"

namespace hearth {
namespace {

double per_token(uint64_t amount, const EngineStats::Phase& phase) {
  return phase.tokens > 0 ? static_cast<double>(amount) / static_cast<double>(phase.tokens) : 0;
}

// NaN if it is unknown, which JSON writes as null.
double bytes_per_token(const EngineStats::Phase& phase) {
  return all_report(phase.workers, &FfnStats::bytes_read) ? per_token(phase.bytes_read, phase)
                                                          : NAN;
}

double ram_bytes_per_token(const EngineStats::Phase& phase) {
  return bytes_per_token(phase) - per_token(phase.vram_bytes_read, phase);
}

Breakdown breakdown_of(const BenchReport& report, EngineStats::Phase phase) {
  const PeakBandwidths peaks{report.ram_bandwidth,
                             report.plan.card.speed / Speeds::kShareOfCopyRate};
  if (report.only == ReplayedSide::kCpu) return break_down_cpu_side(phase, peaks);
  if (report.only == ReplayedSide::kGpu) phase.workers.resize(1);
  return break_down(phase, peaks);
}

void add_breakdown(Json& json, const std::string& prefix, const Breakdown& breakdown) {
  Json& components = json[prefix + "components"] = Json::array();
  for (const Breakdown::Component& part : breakdown.components) {
    components.push_back({{"name", part.name},
                          {"busy_seconds_per_token", part.busy_seconds},
                          {"wait_seconds_per_token", part.wait_seconds},
                          {"bytes_per_token", part.bytes},
                          {"bytes_per_s", part.bytes_per_second()},
                          {"bandwidth_share", part.share_of_peak()}});
  }
  json[prefix + "bottleneck"] = breakdown.components.empty() ? Json() : Json(breakdown.bottleneck);
}

}  // namespace

std::string BenchReport::json() const {
  const auto& [prefill, decode, steps] = result;
  Json json = describe_plan(plan);
  json.update(describe_load(decode));
  json.update({{"prefill_tokens_per_s", work.prompt_tokens > 0 ? prefill.tokens_per_second() : 0},
               {"bytes_per_token", bytes_per_token(decode)},
               {"vram_bytes_per_token", per_token(decode.vram_bytes_read, decode)},
               {"bandwidth_share",
                ram_bytes_per_token(decode) * decode.tokens_per_second() / ram_bandwidth},
               {"bandwidth_bytes_per_s", ram_bandwidth},
               {"model_bytes", plan.model.loaded_bytes()},
               {"threads", plan.threads},
               {"random_weights", !plan.options.model.source.synthetic_shape.empty()}});
  add_breakdown(json, "prefill_",
                work.prompt_tokens > 0 ? breakdown_of(*this, prefill) : Breakdown());
  add_breakdown(json, "", decode.tokens > 0 ? breakdown_of(*this, decode) : Breakdown());
  if (only) json["only"] = only == ReplayedSide::kCpu ? "cpu" : "gpu";
  if (only == ReplayedSide::kCpu) json["difference"] = difference;
  return json.dump() + "\n";
}

std::string BenchReport::text() const {
  const auto& [prefill, decode, steps] = result;
  std::string text = plan.options.model.source.synthetic_shape.empty() ? "" : "weights  random\n";
  if (only == ReplayedSide::kGpu) text += "alone    the GPU worker, with recorded answers\n";
  if (only == ReplayedSide::kCpu) {
    text +=
        fmt::format("alone    the CPU side, whose answers differ from the recorded by {:.2g}%\n",
                    100 * difference);
  }
  if (work.prompt_tokens > 0) {
    text += fmt::format("prefill  {:.2f} tokens/s\n", prefill.tokens_per_second());
    text += breakdown_of(*this, prefill).text();
  }
  if (decode.tokens == 0) return text;
  const double rate = decode.tokens_per_second();
  text += fmt::format("decode   {:.2f} tokens/s\n", rate) + breakdown_of(*this, decode).text();
  if (decode.experts.picks > 0) text += fmt::format("experts  {}\n", expert_load_text(decode));
  if (decode.drafted_tokens > 0) text += fmt::format("drafts   {}\n", drafts_text(decode));
  const double ram = ram_bytes_per_token(decode);
  text +=
      std::isnan(ram)
          ? "RAM      unknown, since a CPU worker does not report the bytes that it reads\n"
          : fmt::format(
                "RAM      {:.1f} MB a token, {:.1f} GB/s, {:.0f}% of the measured {:.1f} GB/s\n",
                ram / 1e6, ram * rate / 1e9, 100 * ram * rate / ram_bandwidth, ram_bandwidth / 1e9);
  if (const double vram = per_token(decode.vram_bytes_read, decode); vram > 0) {
    text += fmt::format("VRAM     {:.1f} MB a token, {:.1f} GB/s\n", vram / 1e6, vram * rate / 1e9);
  }
  return text;
}

}  // namespace hearth
