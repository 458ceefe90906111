#pragma once

#include "common/base/resources.h"
#include "common/base/thread_pool.h"
#include "common/memory/work_shape.h"
#include "gateway/cli/commands.h"
#include "gateway/cli/options.h"

// The command line's engine options. Inline, since each source that includes CLI11 is slow to
// build.
namespace hearth {

inline constexpr size_t kMaxTokens = size_t{1} << 24;

inline void add_core_options(CLI::App& app, LoadOptions& options) {
  add_number<size_t>(app, "--gpu-threads", options.launch.gpu_threads, 1, ThreadPool::kMaxThreads,
                     "The GPU worker's threads (default: -t)");
  add_number<size_t>(app, "--cpu-threads", options.launch.cpu_threads, 1, ThreadPool::kMaxThreads,
                     "Each CPU worker's threads (default: they divide -t)");
  const auto set_gpu_cores = [&](const std::string& text) {
    for (const CpuSet& set : parse_cores("--gpu-cores", text, allowed_cpus())) {
      options.launch.gpu_cores.insert(options.launch.gpu_cores.end(), set.begin(), set.end());
    }
    std::ranges::sort(options.launch.gpu_cores);
  };
  app.add_option_function<std::string>("--gpu-cores", set_gpu_cores,
                                       "The GPU worker's CPUs, as in 0-3,8 or node:0")
      ->type_name("LIST");
  const auto set_cpu_cores = [&](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      std::ranges::move(parse_cores("--cpu-cores", text, allowed_cpus()),
                        std::back_inserter(options.launch.cpu_cores));
    }
  };
  app.add_option_function<std::vector<std::string>>(
         "--cpu-cores", set_cpu_cores,
         "A CPU worker's CPUs; repeat it for more workers, or give numa for one on each node")
      ->type_name("LIST")
      ->allow_extra_args(false);
  const auto set_shares = [&](const std::string& text) {
    for (const std::string& part : CLI::detail::split(text, ',')) {
      options.plan.cpu_shares.push_back(
          parse_number("one of --cpu-shares", CLI::detail::trim_copy(part), 1e-3, 1e6));
    }
    options.launch.stock_workers = std::max<size_t>(1, options.plan.cpu_shares.size());
  };
  app.add_option_function<std::string>(
         "--cpu-shares", set_shares,
         "How CPU workers divide the cold neurons, as in 2,1 (default: by measured speed)")
      ->type_name("LIST");
}

// Those that need no model.
inline void add_worker_options(CLI::App& app, LoadOptions& options) {
  app.option_defaults()->group("Engine");
  add_choice<DeviceKind>(
      app, "--device", options.plan.device,
      {{"auto", DeviceKind::kAuto}, {"cuda", DeviceKind::kCuda}, {"host", DeviceKind::kHost}},
      "Where the GPU worker computes (default auto)");
  app.add_option("--gpu-worker", options.launch.gpu_worker,
                 "The command that starts the GPU worker");
  add_number(app, "--worker-timeout", options.launch.timeout_seconds, 0.0, 86400.0,
             "Seconds without progress that count as a stall; 0 for none (default 60)");
  add_number<size_t>(app, "-t,--threads", options.launch.threads, 1, ThreadPool::kMaxThreads,
                     "Threads (default: the usable performance cores)");
}

// Those that decide what is loaded, and where.
inline void add_load_options(CLI::App& app, LoadOptions& options) {
  add_worker_options(app, options);
  app.add_option_function<std::string>(
         "--vram-budget",
         [&](const std::string& text) {
           options.plan.vram_budget = parse_size("--vram-budget", text);
           // nvidia-smi counts in MiB, and no card has so many GiB.
           if (options.plan.vram_budget >= size_t{512} << 30 &&
               text.find_first_not_of("0123456789. ") == std::string::npos)
             bad_input("--vram-budget {0} would be {0} GiB; if you mean MiB, give {0}M", text);
         },
         "The most VRAM to use, as in 6G or 512M; a bare number is GiB (default: what is free)")
      ->type_name("SIZE");
  app.add_flag("--no-graph", options.launch.no_graph, "Launch kernels one by one, for profilers");
  add_number(app, "--hot-fraction", options.plan.hot_fraction, 0.0, 1.0,
             "Share of the neurons or experts on the GPU worker (default: the fastest)");
  add_choice<HotOrder>(
      app, "--hot-by", options.plan.hot_order,
      {{"firing", HotOrder::kFiring}, {"magnitude", HotOrder::kMagnitude}},
      "Which neurons are hot (default: by magnitude where a card drafts with them)");
  add_choice<ExpertCacheKind>(
      app, "--expert-cache", options.plan.expert_cache,
      {{"adaptive", ExpertCacheKind::kAdaptive}, {"fixed", ExpertCacheKind::kFixed}},
      "Whether the hot experts follow the text (default: adaptive on CUDA, else fixed)");
  add_number<size_t>(app, "--stream-from", options.plan.stream_from, 2, kMaxTokens,
                     "Prompt steps of this many tokens upload their missing experts (default: "
                     "where that is faster)");
  add_choice<WeightType>(app, "--quant", options.model.source.quant,
                         {{"q8_0", WeightType::kQ8_0}, {"q4_0", WeightType::kQ4_0}},
                         "Quantize float weights at load");
  add_choice<KvType>(app, "--kv-type", options.plan.kv_type,
                     {{"f16", KvType::kF16}, {"q8", KvType::kQ8}},
                     "The KV cache's numbers; q8 takes about half the memory (default f16)");
  add_choice<Transport>(app, "--transport", options.launch.transport,
                        {{"shm", Transport::kSharedMemory}, {"grpc", Transport::kGrpc}},
                        "The link to CPU workers (default shm)");
  app.add_option("--cpu-worker", options.launch.cpu_workers,
                 "A command to start, or grpc[s]://HOST:PORT or unix:PATH to attach to; repeatable")
      ->allow_extra_args(false);
  add_core_options(app, options);
  add_number<size_t>(app, "-c,--ctx", options.plan.context, 2, kMaxTokens,
                     "Tokens per sequence (default: up to 32768, as the model and memory allow)");
}

inline void add_engine_options(CLI::App& app, CommonArguments& common) {
  add_load_options(app, common.load);
  std::map<std::string, Quality> qualities;
  for (const QualityInfo& quality : kQualities) qualities.emplace(quality.name, quality.quality);
  add_choice(
      app, "--quality", common.profile.quality, qualities,
      "Mean KL budget: exact 0, balanced 0.02, fast 0.08 (default: balanced with predictors, "
      "else exact)");
  add_file(app, "--profile", common.profile.file, "A profile other than the cached one");
  app.add_flag("--sparse-prompt", common.load.model.sparse_prompt,
               "Select neurons for prompt tokens too");
}

// `usual` is what a command takes with no --draft.
inline void add_draft_options(CLI::App& app, DraftArguments& draft, const std::string& usual) {
  app.preparse_callback([&draft, usual](size_t /*arguments*/) { draft.drafters = {usual}; });
  app.add_option("--draft", draft.drafters,
                 fmt::format("What guesses tokens for a step to check; ngram may be given beside "
                             "another (default {})",
                             usual))
      ->type_name("auto|off|ngram|mtp|hot|MODEL")
      ->allow_extra_args(false);
  add_number<size_t>(app, "--draft-max", draft.max_tokens, 0, kMaxDraftTokens,
                     "The most tokens of a draft (default 15, or 7 for a recurrent model)");
  add_number<size_t>(app, "--draft-min", draft.min_tokens, 0, kMaxDraftTokens,
                     "Draft this many even where they do not pay, for measuring (default 0)");
}

inline void add_trace(CLI::App& app, CommonArguments& common) {
  add_file(app, "--trace", common.trace, "Write a timeline of all processes, for Perfetto");
}

}  // namespace hearth
