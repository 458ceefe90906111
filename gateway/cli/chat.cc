#include "gateway/cli/chat.h"

#include <algorithm>
#include <iostream>

#include "common/base/log.h"
#include "gateway/text/unicode.h"

namespace hearth {
namespace {

constexpr std::string_view kChatHelp =
    R"(/clear         forgets the conversation, but for the system message
/system TEXT   sets the system message; /system shows it, and /system - removes it
/stats         shows the speeds so far
/help          shows this
/exit          ends the chat, as Ctrl-D does
Ctrl-C stops an answer. Alt-Enter, or \ and then Enter, starts another line. Up and Ctrl-R find earlier messages.
)";

void take_turn(const std::string& words, Dialogue& dialogue, const AnswerWriter& writer,
               FunctionRef<bool()> is_interrupted) {
  const std::vector<TokenId> prompt =
      dialogue.prompt_for(words, writer.model.plan().limits, writer.options.max_tokens);
  dialogue.add_turn(words, writer.write(prompt, is_interrupted));
}

// Empty for a message, which may well start with a path or a comment.
std::string_view command_in(std::string_view line) {
  const std::string_view word = line.substr(0, line.find_first_of(" \t\n"));
  const bool is_word = word.size() > 1 && std::ranges::all_of(word.substr(1), [](char c) {
                         return (c >= 'a' && c <= 'z') || c == '?';
                       });
  return line.starts_with('/') && is_word ? word : "";
}

void set_system(std::string_view text, Dialogue& dialogue) {
  if (!dialogue.is_chat()) bad_input("there is no system message without a chat template");
  if (!text.empty())
    dialogue.set_system(text == "-" ? std::nullopt : std::optional<std::string>(text));
  log::info("the system message is {}", printable(dialogue.system().value_or("not set")));
}

void obey(std::string_view command, std::string_view rest, Dialogue& dialogue,
          const AnswerWriter& writer) {
  if (command == "/clear") {
    dialogue.clear();
    log::info("the conversation is forgotten");
  } else if (command == "/system") {
    set_system(rest, dialogue);
  } else if (command == "/stats") {
    log::info("{}; {} turns are remembered", writer.model.plan().summary(), dialogue.turns());
    writer.log_stats();
  } else if (command == "/help" || command == "/?") {
    std::cerr << kChatHelp;
  } else {
    bad_input("there is no command {:.40}; see /help, or start a message with a space", command);
  }
}

}  // namespace

void chat_at_terminal(LineEditor& editor, Dialogue& dialogue, const AnswerWriter& writer) {
  editor.take_interrupts();
  log::info("type a message and press Enter; /help lists the commands, and Ctrl-D ends the chat");
  while (const std::optional<std::string> line = editor.read()) {
    const std::string_view command = command_in(*line);
    if (command == "/exit" || command == "/bye" || command == "/quit") return;
    try {
      if (!command.empty()) {
        obey(command, trim_right(trim_left(std::string_view(*line).substr(command.size()))),
             dialogue, writer);
      } else if (!trim_left(*line).empty()) {
        take_turn(*line, dialogue, writer, [&] { return editor.interrupted(); });
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kBadInput) throw;
      log::error("{}", error.what());
    }
  }
}

void chat_from_pipe(Dialogue& dialogue, const AnswerWriter& writer) {
  for (std::string line; std::getline(std::cin, line);) {
    require_utf8_text(line, "a line of the input");
    if (line.starts_with(kUtf8Mark)) line.erase(0, kUtf8Mark.size());
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty()) take_turn(line, dialogue, writer, [] { return false; });
  }
}

}  // namespace hearth
