#pragma once

#include <optional>
#include <string>

#include "gateway/api/sampling_defaults.h"
#include "gateway/api/service.h"
#include "gateway/chat/text_model.h"
#include "gateway/cli/draft_choice.h"
#include "gateway/hub/hub.h"
#include "gateway/plan/profile_store.h"
#include "gateway/tools/bench.h"
#include "gateway/tools/check_worker/check_worker.h"
#include "gateway/tools/prepare/prepare.h"

// The subcommands. Results go to stdout and the rest to stderr; failures are thrown.
namespace hearth {

struct CommonArguments {
  std::string model;                         // As typed: a path or a hub name.
  std::optional<std::string> chat_template;  // The name of a file.
  std::optional<std::string> trace;          // The name of a file.
  LoadOptions load;
  ProfileRequest profile;
  DraftArguments draft;
  SamplingFlags sampling;
  bool json = false;
};

struct PromptArguments {
  std::optional<std::string> text;
  std::optional<std::string> file;
};

struct RunArguments {
  PromptArguments prompt;
  std::vector<std::string> words;  // A prompt that follows the model's name.
  CompletionOptions completion;    // Its sampling options come from the flags and the model.
  uint64_t seed = kRandomSeed;
  std::optional<std::string> system;
  std::optional<std::string> schema_file;
  bool raw = false;
};

struct ServeArguments {
  std::string grpc_address = "127.0.0.1:50051";
  std::string http_address = "127.0.0.1:8080";  // Or "off".
  std::optional<std::string> key_file, tls_chain, tls_key;
  std::optional<std::string> alias;
  std::vector<std::string> origins;
  size_t parallel = 8;
  size_t kv_tokens = 0;  // 0 for what memory allows.
  std::optional<size_t> checkpoints;
  size_t max_waiting = Scheduler::Policy().max_waiting;
  bool no_prefix_cache = false;
  bool share_prefixes = false;
  ServiceLimits limits;
  std::chrono::duration<double> drain_delay{0};
};

enum class ReplayedSide { kCpu, kGpu };

struct BenchArguments {
  BenchWork work;
  bool no_skip = false;
  std::optional<std::string> record, replay;  // The names of files.
  std::optional<ReplayedSide> only;           // With `replay`.
};

struct EvalArguments {
  std::string text_file;
  size_t tokens = 2048;
};

struct PlanArguments {
  std::optional<std::string> card;
  std::optional<double> gpu_gb_per_s;
  std::optional<double> cpu_gb_per_s;
  std::optional<double> acceptance;
  std::optional<std::string> html_file;
};

void prepare_command(const CommonArguments& common, PrepareOptions options);
void eval_command(const CommonArguments& common, const EvalArguments& arguments);
void plan_command(const CommonArguments& common, const PlanArguments& arguments);
void run_command(const CommonArguments& common, const RunArguments& arguments);
void serve_command(const CommonArguments& common, const ServeArguments& arguments);
void tokenize_command(const CommonArguments& common, const PromptArguments& prompt, bool special);
void bench_command(const CommonArguments& common, const BenchArguments& arguments);
void pull_command(const CommonArguments& common);
void list_command(const CommonArguments& common);
void remove_command(const CommonArguments& common, bool asks);
void doctor_command(const CommonArguments& common);
void check_worker_command(const CommonArguments& common, const check::CheckOptions& request);

// What the subcommands share.

// With the checks that refuse a model before its weights are downloaded.
HubOptions hub_options();

// The worker options, with the model found on disk or downloaded.
LoadOptions locate_model(const CommonArguments& common);

// The same for a command that also takes --synthetic.
LoadOptions locate_either(const CommonArguments& common);

// Opens the model that locate_model() found, and adds its profile and its drafter to the options.
Model open_with_profile(const CommonArguments& common, LoadOptions& options);

// The flags come first, then the model's own settings, then Hearth's.
SamplingOptions choose_sampling(const CommonArguments& common, const ModelSource& source,
                                const Model& model);

// Nothing without --chat-template. Call it before a download, so that a wrong name fails at once.
std::optional<ChatTemplateFile> read_chat_template_file(const CommonArguments& common);

// "-" is stdin.
std::string read_text_argument(const std::string& file);

// Nothing if neither -p nor -f was given.
std::optional<std::string> read_prompt(const PromptArguments& prompt);

// Unbuffered, so that a reader sees each token as it comes and a failed write is an error.
void print(std::string_view text);

}  // namespace hearth
