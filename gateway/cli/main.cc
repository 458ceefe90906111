// The gateway's command line.

#include <fcntl.h>
#include <unistd.h>

#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <csignal>

#include "common/base/log.h"
#include "common/base/thread_pool.h"
#include "common/link/grpc_log.h"
#include "gateway/cli/commands.h"
#include "gateway/cli/options.h"
#include "gateway/tools/prepare/passages.h"

namespace hearth {
namespace {

constexpr size_t kMostTokens = size_t{1} << 24;

// Where every option lands. One subcommand runs, so they can share.
struct Arguments {
  CommonArguments common;
  RunArguments run;
  BenchWork bench;
  PrepareOptions prepare;
  EvalArguments eval;
  PlanArguments plan;
  std::string grpc_address = "127.0.0.1:50051";
  size_t parallel = 0;
  bool no_special = false;
  bool no_skip = false;
};

CLI::Option* add_model(CLI::App& app, CommonArguments& common) {
  return app.add_option("MODEL", common.model,
                        "A .gguf file, a Hugging Face folder, or a hub name: owner/name[:Q4_0]");
}

void add_json(CLI::App& app, CommonArguments& common) {
  app.add_flag("--json", common.json, "Print the result as one line of JSON");
}

void add_prompt(CLI::App& app, PromptArguments& prompt) {
  CLI::Option* text = app.add_option_function<std::string>(
      "-p,--prompt", [&](const std::string& value) { prompt.text = value; }, "The text");
  app.add_option_function<std::string>(
         "-f,--file", [&](const std::string& value) { prompt.file = value; },
         "Read the text from a file; - is stdin")
      ->excludes(text);
}

// Those that need no model.
void add_worker_options(CLI::App& app, WorkerOptions& options) {
  app.option_defaults()->group("Engine");
  add_choice<DeviceKind>(
      app, "--device", options.device,
      {{"auto", DeviceKind::kAuto}, {"cuda", DeviceKind::kCuda}, {"host", DeviceKind::kHost}},
      "Where the GPU worker computes (default auto)");
  app.add_option("--gpu-worker", options.gpu_worker, "The command that starts the GPU worker");
  add_number(app, "--worker-timeout", options.timeout_seconds, 0.0, 86400.0,
             "Seconds without progress that count as a stall; 0 for none (default 60)");
  add_number<size_t>(app, "-t,--threads", options.threads, 1, ThreadPool::kMaxThreads,
                     "Threads (default: the usable performance cores)");
}

// Those that decide what is loaded, and where.
void add_load_options(CLI::App& app, WorkerOptions& options) {
  add_worker_options(app, options);
  app.add_option_function<std::string>(
         "--vram-budget",
         [&](const std::string& text) { options.vram_budget = parse_size("--vram-budget", text); },
         "The most VRAM to use, as in 6G or 512M; a bare number is GiB (default: what is free)")
      ->type_name("SIZE");
  app.add_flag("--no-graph", options.no_graph, "Launch kernels one by one, for profilers");
  add_number(app, "--hot-fraction", options.hot_fraction, 0.0, 1.0,
             "Share of the FFN's neurons on the GPU worker (default: the fastest)");
  add_choice<WeightType>(app, "--quant", options.source.quant,
                         {{"q8_0", WeightType::kQ8_0}, {"q4_0", WeightType::kQ4_0}},
                         "Quantize float weights at load");
  add_choice<Transport>(app, "--transport", options.transport,
                        {{"shm", Transport::kSharedMemory}, {"grpc", Transport::kGrpc}},
                        "The link to CPU workers (default shm)");
  app.add_option("--cpu-worker", options.cpu_workers,
                 "A command to start, or grpc://HOST:PORT or unix:PATH to attach to; repeatable")
      ->allow_extra_args(false);
  add_number<size_t>(app, "-c,--ctx", options.context, 2, kMostTokens,
                     "Tokens per sequence (default 4096, or the model's limit if lower)");
}

void add_engine_options(CLI::App& app, CommonArguments& common) {
  add_load_options(app, common.workers);
  std::map<std::string, Quality> qualities;
  for (const QualityInfo& quality : kQualities) qualities.emplace(quality.name, quality.quality);
  add_choice(app, "--quality", common.profile.quality, qualities,
             "Mean KL budget: exact 0, balanced 0.02, fast 0.08 (default: balanced with a profile, "
             "else exact)");
  add_file(app, "--profile", common.profile.file, "A profile other than the cached one");
  app.add_flag("--sparse-prompt", common.workers.sparse_prompt,
               "Select neurons for prompt tokens too");
}

void add_synthetic(CLI::App& app, CommonArguments& common) {
  app.add_option("--synthetic", common.workers.source.synthetic_shape,
                 "Random weights in place of MODEL: tiny, 1b, 7b, 8b, 13b, 70b, opt-6.7b, opt-30b "
                 "or opt-175b");
}

void add_run(CLI::App& parent, Arguments& arguments) {
  CLI::App& app = *parent.add_subcommand("run", "Answer a prompt or, with none, chat");
  RunArguments& run = arguments.run;
  SamplingOptions& sampling = run.completion.sampling;
  add_model(app, arguments.common)->required();
  add_prompt(app, run.prompt);
  CLI::Option* raw = app.add_flag("--raw", run.raw, "Continue the text, with no chat template");
  app.add_option_function<std::string>(
         "--system", [&](const std::string& value) { run.system = value; }, "The system message")
      ->excludes(raw);
  add_number<size_t>(app, "-n,--max-tokens", run.completion.max_tokens, 0, kMostTokens,
                     "The most tokens to generate (default: until the model stops)");
  add_number(app, "--temp", sampling.temperature, 0.0F, 100.0F,
             "Temperature; 0 is greedy (default 0.7)");
  add_number<size_t>(app, "--top-k", sampling.top_k, 0, kMostTokens,
                     "Keep this many tokens; 0 keeps all (default 40)");
  add_number(app, "--top-p", sampling.top_p, 0.0F, 1.0F,
             "Keep this much probability (default 0.95)");
  add_number<uint64_t>(app, "--seed", sampling.seed, 0, UINT64_MAX, "Makes sampling repeat");
  app.add_flag("--ignore-eos", run.completion.ignore_eos, "Go on past the model's end tokens");
  add_json(app, arguments.common);
  add_engine_options(app, arguments.common);
  app.callback([&] { run_command(arguments.common, run); });
}

void add_serve(CLI::App& parent, Arguments& arguments) {
  CLI::App& app = *parent.add_subcommand("serve", "Serve the model over gRPC");
  add_model(app, arguments.common)->required();
  app.add_option("--grpc", arguments.grpc_address, "HOST:PORT or unix:PATH")->capture_default_str();
  add_number<size_t>(app, "--parallel", arguments.parallel, 1, kMaxSequences,
                     "Requests that run at once (default: up to 8, as RAM allows)");
  add_engine_options(app, arguments.common);
  app.callback([&] {
    arguments.common.workers.sequences = arguments.parallel;
    serve_command(arguments.common, arguments.grpc_address);
  });
}

void add_tokenize(CLI::App& parent, Arguments& arguments) {
  CLI::App& app = *parent.add_subcommand("tokenize", "Print a text's token ids");
  add_model(app, arguments.common)->required();
  add_prompt(app, arguments.run.prompt);
  app.add_flag("--no-special", arguments.no_special, "Add and parse no special tokens");
  add_json(app, arguments.common);
  app.callback(
      [&] { tokenize_command(arguments.common, arguments.run.prompt, !arguments.no_special); });
}

void add_bench(CLI::App& parent, Arguments& arguments) {
  CLI::App& app = *parent.add_subcommand("bench", "Measure speed");
  BenchWork& work = arguments.bench;
  add_model(app, arguments.common);
  add_synthetic(app, arguments.common);
  add_number<size_t>(app, "-p,--prompt-tokens", work.prompt_tokens, 0, kMostTokens,
                     "Length of the prompt (default 512)");
  add_number<size_t>(app, "-n,--tokens", work.decode_steps, 0, kMostTokens,
                     "Tokens to decode after it (default 128)");
  add_number<size_t>(app, "--batch", work.sequences, 1, kMaxSequences,
                     "Sequences at once (default 1)");
  app.add_flag("--no-skip", arguments.no_skip, "Read every neuron, even where it adds nothing");
  add_json(app, arguments.common);
  add_engine_options(app, arguments.common);
  app.callback([&] { bench_command(arguments.common, work, arguments.no_skip); });
}

void add_prepare(CLI::App& parent, Arguments& arguments) {
  CLI::App& app = *parent.add_subcommand("prepare", "Profile a model, so that it can skip neurons");
  PrepareOptions& prepare = arguments.prepare;
  add_model(app, arguments.common)->required();
  add_file(app, "--calibration", prepare.calibration_name,
           "Text like that which it will see (default: the model writes its own)");
  add_number<size_t>(app, "--tokens", prepare.tokens, kLeastCalibrationTokens, 1 << 20,
                     "Tokens to calibrate on (default: what --minutes allows)");
  add_number(app, "--minutes", prepare.minutes, 0.1, 10000.0,
             "About the most time to take (default 20)");
  add_file(app, "-o,--output", prepare.output,
           "Where to write the profile (default: the cache, where it is found again)");
  app.add_flag("--if-missing", prepare.if_missing, "Keep a usable profile that is there already");
  add_json(app, arguments.common);
  add_load_options(app, arguments.common.workers);
  app.callback([&] { prepare_command(arguments.common, prepare); });
}

void add_eval(CLI::App& parent, Arguments& arguments) {
  CLI::App& app = *parent.add_subcommand("eval", "Measure a quality against exact, on a text");
  add_model(app, arguments.common)->required();
  add_file(app, "--text", arguments.eval.text_file, "The text; - is stdin")->required();
  add_number<size_t>(app, "--tokens", arguments.eval.tokens, 1, kMostTokens,
                     "The most tokens to predict (default 2048)");
  add_json(app, arguments.common);
  add_engine_options(app, arguments.common);
  app.callback([&] { eval_command(arguments.common, arguments.eval); });
}

void add_plan(CLI::App& parent, Arguments& arguments) {
  CLI::App& app = *parent.add_subcommand("plan", "Show the placement and the predicted speed");
  PlanArguments& plan = arguments.plan;
  add_model(app, arguments.common);
  add_synthetic(app, arguments.common);
  app.add_option_function<std::string>(
      "--gpu", [&](const std::string& name) { plan.card = name; },
      "A card to plan for, as in rtx3060 (default: this machine's)");
  add_number(app, "--gpu-bandwidth", plan.gpu_gb_per_s, 1.0, 1e5,
             "The card's peak GB/s, as its maker states it");
  add_number(app, "--cpu-bandwidth", plan.cpu_gb_per_s, 0.1, 1e4,
             "GB/s of weights that the CPU gets through (default: measured)");
  add_file(app, "--html", plan.html_file, "Also write a page with charts");
  add_json(app, arguments.common);
  add_engine_options(app, arguments.common);
  app.callback([&] { plan_command(arguments.common, plan); });
}

void add_doctor(CLI::App& parent, Arguments& arguments) {
  CLI::App& app =
      *parent.add_subcommand("doctor", "Report the hardware, and check and time the GPU");
  add_json(app, arguments.common);
  add_worker_options(app, arguments.common.workers);
  app.callback([&] { doctor_command(arguments.common); });
}

// Undoes what a parent may have left us with.
void settle_process() {
  std::signal(SIGPIPE, SIG_IGN);  // A closed stdout is an error like any other.
  std::signal(SIGCHLD, SIG_DFL);  // If ignored, the workers' exit statuses would be lost.
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);  // Or a pipe of ours would land there.
  }
}

int run_gateway(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Runs language models too big for the GPU.", "hearth");
  app.set_version_flag("--version", "hearth " HEARTH_VERSION);
  app.require_subcommand(0, 1);
  add_run(app, arguments);
  add_serve(app, arguments);
  add_tokenize(app, arguments);
  add_prepare(app, arguments);
  add_plan(app, arguments);
  add_eval(app, arguments);
  add_bench(app, arguments);
  add_doctor(app, arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    bad_input("{}; see --help", error.what());
  }
  if (app.get_subcommands().empty()) bad_input("no command was given; see --help");
  return 0;
}

}  // namespace
}  // namespace hearth

int main(int argc, char** argv) {
  try {
    hearth::settle_process();
    hearth::log::init("hearth");
    hearth::route_grpc_log();
    return hearth::run_gateway(argc, argv);
  } catch (const std::exception& exception) {
    const hearth::Error error = hearth::to_error(exception);
    hearth::log::error("{}", error.what());
    return hearth::exit_code(error);
  }
}
