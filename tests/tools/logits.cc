// hearth-test-logits JOB.json: runs the given steps through real workers, and writes the logits to
// stdout as float32, [outputs][vocabulary], in the order asked for. The job's keys:
//
//   model, steps                  required
//   quant, kv_type, hot_fraction, transport, threads, context, cpu_workers, gpu_worker, no_skip
//   device, vram_budget, no_graph  as on hearth's command line, but by default `host`, and in bytes
//   expert_cache, stream_from     as there too
//   counts                        a file to get each step's [picks, hits, uploads], as JSON
//   profile, quality              a profile's path, and by default `balanced` with one
//   mtp                           the model's path or another, for an MTP head
//
// A step is a list of slices {"sequence": n, "tokens": [...], "outputs": k}: the sequence's next
// tokens, of which the last k get logits. A step holds as many tokens as the plan allows, and 32
// outputs. With "sparse": true, a slice selects neurons as decoding does. A step is run as decoding
// if each of its tokens gets logits. If its one slice has "guesses": [...], the MTP head first
// gives a row for the slice's token and for each of those.

#include <unistd.h>

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/kernels/layout.h"
#include "common/link/grpc_log.h"
#include "gateway/draft/draft_source.h"
#include "gateway/plan/profile_store.h"
#include "gateway/workers/worker_group.h"

namespace hearth {
namespace {

LoadOptions read_options(const Json& job) {
  LoadOptions options{
      .model = {.source = {.path = job.at("model").get<std::string>()}},
      .plan = {.device =
                   job.value("device", "host") == "cuda" ? DeviceKind::kCuda : DeviceKind::kHost,
               .context = job.value("context", size_t{0})},
      .launch = {.cpu_workers = job.value("cpu_workers", std::vector<std::string>()),
                 .gpu_worker = job.value("gpu_worker", ""),
                 .threads = job.value("threads", size_t{0}),
                 .no_graph = job.value("no_graph", false)}};
  if (job.contains("hot_fraction")) options.plan.hot_fraction = job["hot_fraction"].get<double>();
  if (job.contains("vram_budget")) options.plan.vram_budget = job["vram_budget"].get<size_t>();
  if (job.contains("expert_cache")) {
    options.plan.expert_cache =
        job["expert_cache"] == "fixed" ? ExpertCacheKind::kFixed : ExpertCacheKind::kAdaptive;
  }
  if (job.contains("stream_from")) options.plan.stream_from = job["stream_from"].get<size_t>();
  if (job.value("transport", "shm") == "grpc") options.launch.transport = Transport::kGrpc;
  if (job.value("kv_type", "f16") == "q8") options.plan.kv_type = KvType::kQ8;
  if (job.contains("quant")) {
    options.model.source.quant = job["quant"] == "q4_0" ? WeightType::kQ4_0 : WeightType::kQ8_0;
  }
  for (const Json& step : job.at("steps")) {
    for (const Json& slice : step) {
      options.plan.sequences =
          std::max(options.plan.sequences, slice.at("sequence").get<size_t>() + 1);
    }
  }
  return options;
}

void write_logits(std::span<const float> logits) {
  write_all(STDOUT_FILENO, {reinterpret_cast<const char*>(logits.data()), logits.size_bytes()},
            "the logits");
}

void run_job(const Json& job) {
  struct State {
    std::vector<int32_t> text;
    std::vector<uint32_t> pages;
  };
  LoadOptions options = read_options(job);
  const Model model = open_model(options.model.source);
  if (job.contains("profile") || model.has_predictors()) {
    const std::string quality = job.value("quality", "balanced");
    ProfileRequest request{.quality =
                               std::ranges::find(kQualities, quality, &QualityInfo::name)->quality};
    if (job.contains("profile")) request.file = job["profile"].get<std::string>();
    choose_profile(request, model, options.model, options.launch.thread_count());
  }
  if (job.contains("mtp")) {
    const ModelSource source{.path = job["mtp"].get<std::string>()};
    options.draft = {.kind = DraftKind::kMtp,
                     .source = source,
                     .model = std::make_shared<Model>(open_mtp_head(source, model))};
  }
  const auto workers = start_workers(options, model, {});
  const auto run = [&](const Step& step) { return workers->run(step); };
  const auto head = make_model_source({model.vocabulary, 16, model.width}, options.plan.sequences);
  std::vector<State> sequences(options.plan.sequences);
  uint32_t free_pages =
      workers->plan().link.kv_pages;  // Handed out backwards, so the order must be heeded.
  Json counts = Json::array();
  for (const Json& slices : job.at("steps")) {
    Step step{.kind = StepKind::kDecode,
              .no_skip = job.value("no_skip", false),
              .choices = workers->plan().choices()};
    std::vector<Draft> drafts;
    for (const Json& slice : slices) {
      State& state = sequences[slice.at("sequence").get<size_t>()];
      const size_t first = state.text.size();
      for (const int32_t token : slice.at("tokens")) state.text.push_back(token);
      while (state.pages.size() * kPageTokens <
             state.text.size() + slice.value("guesses", Json()).size())
        state.pages.push_back(--free_pages);
      drafts.push_back({state.text, first + (slice.contains("guesses") ? 0 : 1), first == 0});
      step.slices.push_back({std::span(state.text).subspan(first), first, state.pages,
                             slice.at("outputs").get<size_t>(), slice.value("sparse", false),
                             slice.at("sequence").get<uint32_t>()});
      if (step.slices.back().outputs < state.text.size() - first) step.kind = StepKind::kPrompt;
    }
    if (slices[0].contains("guesses")) {
      const std::vector<size_t> wanted = {0};
      write_logits(head->run_round(step, drafts, wanted, run));
      for (const int32_t guess : slices[0]["guesses"]) {
        drafts[0].tokens.push_back(guess);
        write_logits(head->run_round(step, drafts, wanted, run));
      }
    }
    const StepResult result = run(step);
    counts.push_back({result.experts.picks, result.experts.hits, result.experts.uploads});
    write_logits(result.logits);
    if (job.contains("mtp")) head->follow(step, drafts, result.hidden, run);
  }
  if (job.contains("counts"))
    write_file_atomically(job["counts"].get<std::string>(), counts.dump());
}

}  // namespace
}  // namespace hearth

int main(int argc, char** argv) {
  try {
    hearth::log::init("hearth-test-logits");
    hearth::route_grpc_log();
    if (argc != 2) hearth::bad_input("give the path of a job");
    hearth::run_job(hearth::read_json_object(argv[1]));
    return 0;
  } catch (const std::exception& exception) {
    hearth::log::error("{}", exception.what());
    return hearth::exit_code(hearth::to_error(exception));
  }
}
