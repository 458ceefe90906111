#include "gateway/cli/line_editor.h"

#include <fcntl.h>
#include <histedit.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <clocale>
#include <csignal>
#include <cstdio>
#include <cwchar>
#include <utility>

#include "common/base/error.h"
#include "common/base/file.h"
#include "gateway/cli/stop_signals.h"

namespace hearth {
namespace {

constexpr wchar_t kCtrlC = 3, kCtrlD = 4;
constexpr int kHistoryLines = 1000;

bool is_typed_ahead() {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  return poll(&input, 1, 5) > 0 && (input.revents & POLLIN) != 0;
}

// No destructor runs when a signal ends the program, and not every shell repairs the terminal.
void restore_terminal_and_end(int signal) {
  if (termios mode{}; tcgetattr(STDIN_FILENO, &mode) == 0) {
    mode.c_lflag |= ICANON | ECHO | ISIG | IEXTEN;
    mode.c_iflag = (mode.c_iflag | ICRNL) & ~tcflag_t{INLCR};
    tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

struct LineEditor::State {
  static State& of(EditLine* editor) {
    State* state = nullptr;
    el_get(editor, EL_CLIENTDATA, &state);
    return *state;
  }

  // SIGCONT comes after Ctrl-Z, when the shell has put the terminal in its own mode.
  bool take_signals() {
    bool has_interrupt = false;
    for (signalfd_siginfo signal{}; ::read(signals.get(), &signal, sizeof signal) > 0;) {
      if (signal.ssi_signo == SIGCONT) tcsetattr(STDIN_FILENO, TCSANOW, &mode);
      has_interrupt |= signal.ssi_signo == SIGINT;
    }
    return has_interrupt;
  }

  static int get_character(EditLine* editor, wchar_t* character) {
    State& state = of(editor);
    if (state.peeked != 0) {
      *character = std::exchange(state.peeked, 0);
      return 1;
    }
    for (std::mbstate_t shift{};;) {
      tcgetattr(STDIN_FILENO, &state.mode);
      std::array<pollfd, 2> sources = {
          {{STDIN_FILENO, POLLIN, 0}, {state.signals.get(), POLLIN, 0}}};
      if (poll(sources.data(), sources.size(), -1) <= 0) continue;
      if (sources[1].revents != 0 && state.take_signals()) {
        *character = kCtrlC;
        return 1;
      }
      char byte = 0;
      if (sources[0].revents == 0) continue;
      if (::read(STDIN_FILENO, &byte, 1) != 1) return 0;
      const size_t taken = std::mbrtowc(character, &byte, 1, &shift);
      if (taken == static_cast<size_t>(-1)) *character = L'\uFFFD';
      if (taken != static_cast<size_t>(-2)) return 1;
    }
  }

  static unsigned char break_line(EditLine* editor, wint_t /*key*/) {
    el_winsertstr(editor, L"\n");
    return CC_REFRESH;
  }

  // Enter breaks the line after a backslash, and within a paste that the terminal has not marked.
  static unsigned char enter(EditLine* editor, wint_t key) {
    const LineInfoW& line = *el_wline(editor);
    if (line.cursor > line.buffer && line.cursor[-1] == L'\\' && !is_typed_ahead()) {
      el_deletestr(editor, 1);
      return break_line(editor, key);
    }
    const bool is_command =
        line.lastchar > line.buffer && line.buffer[0] == L'/' &&
        std::wmemchr(line.buffer + 1, L'/', line.lastchar - line.buffer - 1) == nullptr;
    if (wchar_t next = 0; !is_command && is_typed_ahead() && get_character(editor, &next) == 1) {
      of(editor).peeked = next;
      if (next != kCtrlD && next != kCtrlC) return break_line(editor, key);
    }
    el_wpush(editor, L"\x1E");  // That key is bound to libedit's own end of a line.
    return CC_NORM;
  }

  static unsigned char paste(EditLine* editor, wint_t /*key*/) {
    constexpr std::wstring_view kEnd = L"\033[201~";
    std::wstring text;
    wchar_t before = 0;
    for (wchar_t next = 0; !text.ends_with(kEnd) && el_wgetc(editor, &next) == 1 && next != kCtrlC;
         before = next) {
      // The terminal swaps the two, so either order is one line's end.
      const bool is_break = next == L'\r' || next == L'\n';
      if (is_break && before == L'\n' && next == L'\r') continue;
      if (next != 0) text += is_break ? L'\n' : next;
    }
    if (text.ends_with(kEnd)) text.resize(text.size() - kEnd.size());
    if (!text.empty()) el_winsertstr(editor, text.c_str());
    return CC_REFRESH;
  }

  static unsigned char cancel(EditLine* editor, wint_t /*key*/) {
    of(editor).cancelled = true;
    return CC_NEWLINE;
  }

  std::unique_ptr<FILE, int (*)(FILE*)> screen{nullptr, std::fclose};
  std::unique_ptr<History, void (*)(History*)> lines{history_init(), history_end};
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor{nullptr, el_end};
  termios original{}, mode{};
  Descriptor signals;
  wchar_t peeked = 0;
  bool cancelled = false;
};

LineEditor::LineEditor() : state_(std::make_unique<State>()) {
  State& state = *state_;
  // Models take UTF-8, and in the C locale libedit would drop all but ASCII.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  // With stdout or stderr in a file, the line is still edited on the screen.
  state.screen.reset(fdopen(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "w"));
  if (state.screen == nullptr) state.screen.reset(std::fopen("/dev/tty", "we"));
  if (state.screen == nullptr) fail_errno(ErrorCode::kBadInput, "cannot write to the terminal");
  tcgetattr(STDIN_FILENO, &state.original);
  state.editor.reset(el_init("hearth", stdin, state.screen.get(), stderr));
  EditLine* editor = state.editor.get();
  HistEvent event;
  history(state.lines.get(), &event, H_SETSIZE, kHistoryLines);
  history(state.lines.get(), &event, H_SETUNIQUE, 1);
  el_set(editor, EL_CLIENTDATA, &state);
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_HIST, history, state.lines.get());
  el_set(
      editor, EL_PROMPT, +[](EditLine* /*editor*/) { return "> "; });
  el_set(editor, EL_SETTY, "-x", "-icanon", "-echo", nullptr);
  el_wset(editor, EL_GETCFN, State::get_character);
  el_wset(editor, EL_ADDFN, L"enter", L"", State::enter);
  el_wset(editor, EL_ADDFN, L"break-line", L"", State::break_line);
  el_wset(editor, EL_ADDFN, L"paste", L"", State::paste);
  el_wset(editor, EL_ADDFN, L"cancel", L"", State::cancel);
  for (const auto& [keys, action] :
       std::to_array<std::pair<const char*, const char*>>({{"^J", "enter"},
                                                           {"^M", "enter"},
                                                           {"^^", "ed-newline"},
                                                           {"\033\n", "break-line"},
                                                           {"\033\r", "break-line"},
                                                           {"\033[200~", "paste"},
                                                           {"^C", "cancel"},
                                                           {"^I", "ed-insert"},
                                                           {"^R", "em-inc-search-prev"},
                                                           {"^W", "ed-delete-prev-word"},
                                                           {"\033[3~", "ed-delete-next-char"},
                                                           {"\033[1~", "ed-move-to-beg"},
                                                           {"\033[4~", "ed-move-to-end"},
                                                           {"\033[1;5C", "em-next-word"},
                                                           {"\033[1;5D", "ed-prev-word"}})) {
    el_set(editor, EL_BIND, keys, action, nullptr);
  }
  for (const int number : {SIGINT, SIGTERM, SIGQUIT}) {
    if (std::signal(number, restore_terminal_and_end) == SIG_IGN) std::signal(number, SIG_IGN);
  }
  state.mode = state.original;
  state.mode.c_lflag &= ~tcflag_t{ICANON | ECHO};
  state.mode.c_cc[VMIN] = 1;
  state.mode.c_cc[VTIME] = 0;
  tcsetattr(STDIN_FILENO, TCSANOW, &state.mode);
}

LineEditor::~LineEditor() {
  state_->editor.reset();
  tcsetattr(STDIN_FILENO, TCSANOW, &state_->original);
}

void LineEditor::take_interrupts() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGCONT}) {
    sigaddset(&signals, number);
    block_everywhere(number);
  }
  state_->signals = Descriptor(signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC));
  if (!state_->signals.valid()) fail_errno(ErrorCode::kExhausted, "cannot watch for Ctrl-C");
}

bool LineEditor::interrupted() { return state_->take_signals(); }

std::optional<std::string> LineEditor::read() {
  FILE* screen = state_->screen.get();
  el_resize(state_->editor.get());
  std::fputs("\033[?2004h", screen);  // The terminal then marks a paste.
  int length = 0;
  const char* line = el_gets(state_->editor.get(), &length);
  const bool cancelled = std::exchange(state_->cancelled, false);
  std::fputs(cancelled || line == nullptr ? "\033[?2004l\n" : "\033[?2004l", screen);
  std::fflush(screen);
  tcgetattr(STDIN_FILENO, &state_->mode);
  if (cancelled) return "";
  if (line == nullptr) return std::nullopt;
  std::string text = line;
  text.erase(text.find_last_not_of('\n') + 1);
  HistEvent event;
  if (!text.empty()) history(state_->lines.get(), &event, H_ENTER, text.c_str());
  return text;
}

}  // namespace hearth
