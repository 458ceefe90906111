#include "common/base/log.h"
#include "gateway/cli/commands.h"
#include "gateway/cli/plan_json.h"
#include "gateway/workers/loaded_model.h"

namespace hearth {

void bench_command(const CommonArguments& common, const BenchWork& work, bool no_skip) {
  const bool synthetic = !common.workers.source.synthetic_shape.empty();
  WorkerOptions options = locate_either(common);
  options.sequences = work.sequences;
  if (options.context == 0) options.context = work.context();
  if (options.context < work.context()) {
    bad_input("-p {} and -n {} need a context of {}, but --ctx is {}", work.prompt_tokens,
              work.decode_steps, work.context(), options.context);
  }
  const Model opened = open_model(options.source);
  choose_profile({common.profile.file, no_skip ? Quality::kExact : common.profile.quality}, opened,
                 options);
  const double bandwidth = measure_bandwidth(options.thread_count());  // While RAM is still free.

  LoadedModel model(options, opened, {.no_skip = no_skip, .policy = {.prompts_first = true}});
  const Plan& plan = model.plan();
  log::info("{}", plan.summary());
  const BenchResult result = run_bench(model.engine(), opened.vocabulary, work,
                                       plan.uses_cuda() ? plan.limits.step_tokens : 1);
  const double ram_bytes_per_token = result.bytes_per_token - result.vram_bytes_per_token;
  const double read_rate = ram_bytes_per_token * result.decode_tokens_per_s;
  if (common.json) {
    Json json = describe_plan(plan);
    json.update({{"prefill_tokens_per_s", result.prefill_tokens_per_s},
                 {"decode_tokens_per_s", result.decode_tokens_per_s},
                 {"bytes_per_token", result.bytes_per_token},
                 {"vram_bytes_per_token", result.vram_bytes_per_token},
                 {"bandwidth_share", read_rate / bandwidth},
                 {"bandwidth_bytes_per_s", bandwidth},
                 {"model_bytes", opened.loaded_bytes()},
                 {"threads", plan.options.threads},
                 {"random_weights", synthetic}});
    return print(json.dump() + "\n");
  }
  if (synthetic) print("weights  random\n");
  if (work.prompt_tokens > 0) {
    print(fmt::format("prefill  {:.2f} tokens/s\n", result.prefill_tokens_per_s));
  }
  if (work.decode_steps == 0) return;
  print(fmt::format("decode   {:.2f} tokens/s\n", result.decode_tokens_per_s));
  print(fmt::format(
      "RAM      {:.1f} MB a token, {:.1f} GB/s, {:.0f}% of the measured {:.1f} GB/s\n",
      ram_bytes_per_token / 1e6, read_rate / 1e9, 100 * read_rate / bandwidth, bandwidth / 1e9));
  if (plan.uses_cuda()) {
    print(fmt::format("VRAM     {:.1f} MB a token, {:.1f} GB/s\n",
                      result.vram_bytes_per_token / 1e6,
                      result.vram_bytes_per_token * result.decode_tokens_per_s / 1e9));
  }
}

}  // namespace hearth
