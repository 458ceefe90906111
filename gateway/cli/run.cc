#include <fmt/format.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/log.h"
#include "gateway/chat/grammar/schema.h"
#include "gateway/cli/chat.h"
#include "gateway/cli/commands.h"
#include "gateway/cli/load_progress.h"
#include "gateway/cli/trace_file.h"

namespace hearth {
namespace {

OutputFormat read_schema_file(const std::string& file) {
  OutputFormat format{OutputFormat::Kind::kJsonSchema, read_text_argument(file)};
  const Json given = parse_json_object(format.source, file);
  // Its keys would count as annotations, and so allow any answer.
  if (given.contains("json_schema") ||
      (given.contains("schema") && !given.contains("type") && !given.contains("properties")))
    bad_input("{} holds a response_format; give only the schema that is in it", file);
  enforceable_schema(format.source);
  return format;
}

// A program that gives -p may leave its end of stdin open for ever, so then the wait has a limit.
// Node.js and ksh make their pipes of sockets.
std::string read_piped_input(bool waits) {
  constexpr int kPatienceMilliseconds = 1000;
  struct stat input {};
  if (fstat(STDIN_FILENO, &input) != 0 ||
      !(S_ISFIFO(input.st_mode) || S_ISSOCK(input.st_mode) || S_ISREG(input.st_mode)))
    return "";
  pollfd readable{STDIN_FILENO, POLLIN, 0};
  const bool has_begun = poll(&readable, 1, kPatienceMilliseconds) > 0;
  if (waits && !has_begun)
    log::info("waiting for input on stdin; if there is none, add </dev/null");
  if (waits || has_begun) return read_text_argument("-");
  log::warn(
      "nothing has come on stdin, so the prompt goes without it; with no -p, `hearth run MODEL "
      "PROMPT` waits");
  return "";
}

std::optional<std::string> read_question(const RunArguments& arguments) {
  const bool is_positional = !arguments.words.empty();
  std::optional<std::string> words = is_positional
                                         ? fmt::format("{}", fmt::join(arguments.words, " "))
                                         : read_prompt(arguments.prompt);
  if (!words || arguments.prompt.file == "-" || arguments.prompt.file == "/dev/stdin") return words;
  if (const std::string piped = read_piped_input(is_positional); !piped.empty())
    words->append(words->empty() ? "" : "\n\n").append(piped);
  return words;
}

void run_model(const CommonArguments& common, const RunArguments& arguments, bool at_terminal) {
  // All that can be refused is checked before the load, which may take minutes.
  const std::optional<ChatTemplateFile> chat_template = read_chat_template_file(common);
  AnswerDemands demands;
  if (arguments.schema_file) demands.format = read_schema_file(*arguments.schema_file);
  const std::optional<std::string> words = read_question(arguments);
  LoadOptions options = locate_model(common);
  std::optional<LineEditor> editor;
  if (at_terminal) editor.emplace();
  const Model opened = open_with_profile(common, options);
  const TextModel text = load_text_model(options.model.source.path, chat_template);
  Dialogue dialogue(text, arguments.raw || (!text.chat.has_template() && !arguments.system),
                    arguments.system);
  if (!dialogue.is_chat() && !arguments.raw)
    log::info("the model has no chat template; it will continue text");
  // In a chat, a trial turn finds a template that cannot be rendered.
  const std::vector<TokenId> first = dialogue.prompt_for(
      words.value_or("?"), {opened.vocabulary, options.plan.context_for(opened)}, {});
  text.chat.warn_of_fault();
  constexpr size_t kShortAnswer = 512;
  options.plan.wanted_context = first.size() + kShortAnswer;

  CompletionOptions completion = arguments.completion;
  demands.is_chat = completion.is_chat = dialogue.is_chat();
  // A program gets the tags. But gpt-oss's template takes no earlier answer that has its channels.
  const bool is_for_eyes = isatty(STDOUT_FILENO) != 0 && !common.json;
  completion.splits_reasoning =
      completion.is_chat && (is_for_eyes || text.has_channels || arguments.schema_file);
  completion.sampling = choose_sampling(common, options.model.source, opened);
  completion.sampling.seed = arguments.seed;
  completion.rules = make_answer_rules(demands, text, first);
  if (!completion.rules.grammar.empty())
    completion.grammar = GrammarCompiler(text, opened.vocabulary).compile(completion.rules.grammar);

  std::optional<LoadProgress> progress(opened.loaded_bytes());
  LoadedModel model(options, opened, {.policy = {.reuses_prefixes = true}});
  progress.reset();
  log::info("{}", model.plan().summary());
  const AnswerWriter writer{model, text, std::move(completion), common.json};
  if (words) {
    writer.write(first, [] { return false; });
  } else if (editor) {
    chat_at_terminal(*editor, dialogue, writer);
  } else {
    chat_from_pipe(dialogue, writer);
  }
  writer.log_stats();
}

}  // namespace

void run_command(const CommonArguments& common, const RunArguments& arguments) {
  const bool has_prompt =
      !arguments.words.empty() || arguments.prompt.text || arguments.prompt.file;
  if (has_prompt || isatty(STDIN_FILENO) == 0)
    return run_traced(common, [&] { run_model(common, arguments, false); });
  // In this chat Ctrl-C ends neither the program nor its trace.
  TraceFile trace(common);
  run_model(common, arguments, true);
  trace.finish();
}

}  // namespace hearth
