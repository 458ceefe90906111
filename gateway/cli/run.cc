#include <unistd.h>

#include <iostream>

#include "common/base/function_ref.h"
#include "common/base/log.h"
#include "common/base/text_encoding.h"
#include "gateway/chat/grammar/schema.h"
#include "gateway/cli/commands.h"
#include "gateway/cli/plan_json.h"
#include "gateway/workers/loaded_model.h"

namespace hearth {
namespace {

// Turns what the user says into prompts, and remembers the conversation.
class Dialogue {
 public:
  Dialogue(const TextModel& text, const RunArguments& arguments)
      : raw_(arguments.raw || (!text.chat.has_template() && !arguments.system)) {
    if (arguments.system) messages_.push_back({"system", *arguments.system});
    if (raw_ && !arguments.raw) log::info("the model has no chat template; it will continue text");
  }

  bool is_chat() const { return !raw_; }

  // The conversation so far, and then these words.
  Prompt prompt_for(const std::string& words) const {
    if (words.empty()) bad_input("the prompt is empty");
    if (raw_) return words;
    std::vector<ChatMessage> messages = messages_;
    messages.push_back({"user", words});
    return Conversation{std::move(messages)};
  }

  // Somebody at a terminal keeps the conversation after a turn that is refused.
  void take_turn(const std::string& words, FunctionRef<std::string(const Prompt&)> answer) {
    try {
      const std::string reply = answer(prompt_for(words));
      messages_.insert(messages_.end(), {{"user", words}, {"assistant", reply}});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kBadInput || isatty(STDIN_FILENO) == 0) throw;
      log::error("{}", error.what());
    }
  }

 private:
  bool raw_;
  std::vector<ChatMessage> messages_;
};

// Prints the answer as it comes or, with --json, as one line at the end.
std::string answer_prompt(LoadedModel& model, const TextModel& text,
                          const std::vector<TokenId>& prompt, const CompletionOptions& options,
                          bool json) {
  const EngineStats::Phase before = model.engine().stats().decode;
  Completion completion(model.engine(), text, prompt, options);
  Completion::Delta answer;
  try {
    while (!answer.finish) {
      const Completion::Delta delta = completion.next();
      const bool follows = answer.text.empty() && !(answer.reasoning + delta.reasoning).empty();
      if (!json && options.rules.is_json) {
        std::cerr << delta.reasoning << (follows && !delta.text.empty() ? "\n" : "");
        print(delta.text);
      } else if (!json) {
        print(delta.reasoning + (follows && !delta.text.empty() ? "\n\n" : "") + delta.text);
      }
      answer.append(delta);
    }
  } catch (const Error&) {
    if (!json && !(answer.reasoning + answer.text).empty())
      print("\n");  // The error gets a line of its own.
    throw;
  }
  if (json) {
    Json result = describe_plan(model.plan());
    result.update(describe_load(model.engine().stats().decode.since(before)));
    result.update({{"text", answer.text},
                   {"prompt_tokens", prompt},
                   {"tokens", answer.tokens},
                   {"finish_reason", answer.finish == FinishReason::kStop ? "stop" : "length"}});
    if (options.splits_reasoning) result["reasoning"] = answer.reasoning;
    print(result.dump());
  }
  print("\n");
  if (prompt.size() + answer.tokens.size() == model.plan().limits.context) {
    log::warn("the answer filled the context of {}; raise --ctx", model.plan().limits.context);
  }
  return answer.text;
}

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

// Nothing at the end of the input. Empty lines are passed over.
std::optional<std::string> read_turn() {
  for (std::string line;;) {
    if (isatty(STDIN_FILENO) != 0) std::cerr << "> ";
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (isatty(STDIN_FILENO) == 0) require_utf8_text(line, "a line of the input");
    if (line.starts_with(kUtf8Mark)) line.erase(0, kUtf8Mark.size());
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty()) return line;
  }
}

}  // namespace

void run_command(const CommonArguments& common, const RunArguments& arguments) {
  // All that can be refused is checked before the load, which may take minutes.
  const std::optional<std::string> words = read_prompt(arguments.prompt);
  const std::optional<ChatTemplateFile> chat_template = read_chat_template_file(common);
  AnswerDemands demands;
  if (arguments.schema_file) demands.format = read_schema_file(*arguments.schema_file);
  LoadOptions options = locate_model(common);
  const Model opened = open_with_profile(common, options);
  const TextModel text = load_text_model(options.model.source.path, chat_template);
  Dialogue conversation(text, arguments);
  // In a chat, a trial turn finds a template that cannot be rendered.
  const auto encode = [&](const Prompt& prompt) {
    return encode_prompt(prompt, text, {opened.vocabulary, options.plan.context_for(opened)});
  };
  const std::vector<TokenId> first = encode(conversation.prompt_for(words.value_or("?")));
  text.chat.warn_of_fault();
  constexpr size_t kShortAnswer = 512;
  options.plan.wanted_context = first.size() + kShortAnswer;
  CompletionOptions completion = arguments.completion;
  completion.is_chat = conversation.is_chat();
  // Its template takes no earlier answer that still has its channels.
  completion.splits_reasoning = completion.is_chat && (text.has_channels || arguments.schema_file);
  completion.sampling = choose_sampling(common, options.model.source, opened);
  completion.sampling.seed = arguments.seed;

  demands.is_chat = completion.is_chat;
  completion.rules = make_answer_rules(demands, text, first);
  if (!completion.rules.grammar.empty())
    completion.grammar = GrammarCompiler(text, opened.vocabulary).compile(completion.rules.grammar);

  LoadedModel model(options, opened, {.policy = {.reuses_prefixes = true}});
  log::info("{}", model.plan().summary());
  const auto answer = [&](const std::vector<TokenId>& tokens) {
    return answer_prompt(model, text, tokens, completion, common.json);
  };
  if (words) {
    answer(first);
  } else {
    log::info("type a message and press Enter; Ctrl-D ends the chat");
    while (const auto turn = read_turn()) {
      conversation.take_turn(*turn, [&](const Prompt& prompt) { return answer(encode(prompt)); });
    }
  }
  const EngineStats stats = model.engine().stats();
  log::info("prompt: {} tokens at {:.1f} tokens/s; answer: {} tokens at {:.1f} tokens/s",
            stats.prefill.tokens, stats.prefill.tokens_per_second(), stats.generated_tokens,
            stats.decode.tokens_per_second());
  if (stats.decode.experts.picks > 0) log::info("experts: {}", expert_load_text(stats.decode));
  if (stats.decode.drafted_tokens > 0) log::info("{}", drafts_text(stats.decode));
  if (options.model.quality == Quality::kExact || stats.decode.tokens == 0) return;
  if (!all_report(stats.decode.workers, &FfnStats::bytes_read)) return;
  log::info("decoding read {:.0f}% of the FFN's bytes, at quality {}",
            100.0 * stats.decode.ffn_bytes_read / stats.decode.tokens / whole_ffn_bytes(opened),
            info(options.model.quality).name);
}

}  // namespace hearth
