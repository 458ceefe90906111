#pragma once

#include <optional>
#include <string>

#include "gateway/api/completion.h"
#include "gateway/tools/bench.h"
#include "gateway/tools/prepare/prepare.h"
#include "gateway/workers/profile_store.h"

// The subcommands. Results go to stdout and the rest to stderr; failures are thrown.
namespace hearth {

struct CommonArguments {
  std::string model;  // As typed: a path or a hub name.
  WorkerOptions workers;
  ProfileRequest profile;
  bool json = false;
};

struct PromptArguments {
  std::optional<std::string> text;
  std::optional<std::string> file;
};

struct RunArguments {
  PromptArguments prompt;
  CompletionOptions completion;
  std::optional<std::string> system;
  bool raw = false;
};

struct EvalArguments {
  std::string text_file;
  size_t tokens = 2048;
};

struct PlanArguments {
  std::optional<std::string> card;
  std::optional<double> gpu_gb_per_s;
  std::optional<double> cpu_gb_per_s;
  std::optional<std::string> html_file;
};

void prepare_command(const CommonArguments& common, PrepareOptions options);
void eval_command(const CommonArguments& common, const EvalArguments& arguments);
void plan_command(const CommonArguments& common, const PlanArguments& arguments);
void run_command(const CommonArguments& common, const RunArguments& arguments);
void serve_command(const CommonArguments& common, const std::string& grpc_address);
void tokenize_command(const CommonArguments& common, const PromptArguments& prompt, bool special);
void bench_command(const CommonArguments& common, const BenchWork& work, bool no_skip);
void doctor_command(const CommonArguments& common);

// What the subcommands share.

// The worker options, with the model found on disk or downloaded.
WorkerOptions locate_model(const CommonArguments& common);

// The same for a command that also takes --synthetic.
WorkerOptions locate_either(const CommonArguments& common);

// Opens the model that locate_model() found, and adds its profile to the options.
Model open_with_profile(const CommonArguments& common, WorkerOptions& options);

// "-" is stdin.
std::string read_text_argument(const std::string& file);

// Nothing if neither -p nor -f was given.
std::optional<std::string> read_prompt(const PromptArguments& prompt);

// Unbuffered, so that a reader sees each token as it comes and a failed write is an error.
void print(std::string_view text);

}  // namespace hearth
