#include "gateway/cli/writer.h"

#include <unistd.h>

#include <cstdlib>
#include <iostream>

#include "common/base/log.h"
#include "common/base/status_line.h"
#include "gateway/cli/commands.h"
#include "gateway/cli/plan_json.h"

namespace hearth {
namespace {

// On a terminal, reasoning is dim, and the model's text cannot steer the screen.
class Screen {
 public:
  explicit Screen(bool reasons_on_stderr) : reasons_on_stderr_(reasons_on_stderr) {}

  void show(const AnswerParts& parts) {
    const bool parts_them = had_reasoning_ && !had_text_ && !parts.text.empty();
    const std::string gap =
        parts_them || (!parts.reasoning.empty() && !parts.text.empty()) ? "\n\n" : "";
    had_reasoning_ |= !parts.reasoning.empty();
    had_text_ |= !parts.text.empty();
    if (reasons_on_stderr_) {
      std::cerr << harmless(parts.reasoning) << gap;
    } else if (dims_ && !parts.reasoning.empty()) {
      print("\033[2m" + shown(parts.reasoning) + "\033[0m" + gap);
    } else {
      print(shown(parts.reasoning) + gap);
    }
    print(shown(parts.text));
  }

  bool has_text() const { return had_text_ || (had_reasoning_ && !reasons_on_stderr_); }

 private:
  // Control characters get their pictures from Unicode. Those beyond ASCII have none.
  static std::string harmless(std::string_view text) {
    std::string safe;
    for (size_t i = 0; i < text.size(); ++i) {
      const auto byte = static_cast<unsigned char>(text[i]);
      if (byte == 0xC2 && i + 1 < text.size() && static_cast<unsigned char>(text[i + 1]) < 0xA0) {
        safe += "\uFFFD";
        ++i;
      } else if (byte < ' ' && byte != '\n' && byte != '\t') {
        safe += {'\xE2', '\x90', static_cast<char>(0x80 + byte)};
      } else {
        safe += text[i];
      }
    }
    return safe;
  }

  std::string shown(const std::string& text) const { return is_terminal_ ? harmless(text) : text; }

  const bool reasons_on_stderr_;
  const bool is_terminal_ = isatty(STDOUT_FILENO) != 0;
  const bool dims_ = is_terminal_ && StatusLine::available() && std::getenv("NO_COLOR") == nullptr;
  bool had_reasoning_ = false, had_text_ = false;
};

void show_prompt_progress(const EngineStats& before, const EngineStats& now, size_t length,
                          StatusLine& line) {
  const uint64_t done =
      now.prefill.tokens - before.prefill.tokens + now.cached_tokens - before.cached_tokens;
  line.draw(
      fmt::format("reading the prompt: {} of {} tokens", std::min<uint64_t>(done, length), length));
}

}  // namespace

std::string AnswerWriter::write(const std::vector<TokenId>& prompt,
                                FunctionRef<bool()> is_interrupted) const {
  const EngineStats before = model.engine().stats();
  Completion completion(model.engine(), text, prompt, options);
  Completion::Delta answer;
  Screen screen(options.rules.is_json);
  try {
    StatusLine progress;
    while (!answer.finish && !is_interrupted()) {
      const Completion::Delta delta = completion.next(std::chrono::milliseconds(100));
      if (delta.empty() && answer.tokens.empty() && StatusLine::available()) {
        show_prompt_progress(before, model.engine().stats(), prompt.size(), progress);
      } else {
        progress.erase();
      }
      if (!json) screen.show(delta);
      answer.append(delta);
    }
  } catch (const Error&) {
    if (screen.has_text()) print("\n");  // The error gets a line of its own.
    throw;
  }
  if (json) {
    Json result = describe_plan(model.plan());
    result.update(describe_load(model.engine().stats().decode.since(before.decode)));
    result.update({{"text", answer.text},
                   {"prompt_tokens", prompt},
                   {"tokens", answer.tokens},
                   {"finish_reason", !answer.finish                         ? "interrupted"
                                     : answer.finish == FinishReason::kStop ? "stop"
                                                                            : "length"}});
    if (options.splits_reasoning) result["reasoning"] = answer.reasoning;
    print(result.dump());
  }
  print("\n");
  if (prompt.size() + answer.tokens.size() == model.plan().limits.context) {
    log::warn("the answer filled the context of {}; raise --ctx", model.plan().limits.context);
  }
  return answer.text;
}

void AnswerWriter::log_stats() const {
  const EngineStats stats = model.engine().stats();
  log::info("prompt: {} tokens at {:.1f} tokens/s; answer: {} tokens at {:.1f} tokens/s",
            stats.prefill.tokens, stats.prefill.tokens_per_second(), stats.generated_tokens,
            stats.decode.tokens_per_second());
  if (stats.decode.experts.picks > 0) log::info("experts: {}", expert_load_text(stats.decode));
  if (stats.decode.drafted_tokens > 0) log::info("{}", drafts_text(stats.decode));
  const Quality quality = model.plan().options.model.quality;
  if (quality == Quality::kExact || stats.decode.tokens == 0) return;
  if (!all_report(stats.decode.workers, &FfnStats::bytes_read)) return;
  log::info("decoding read {:.0f}% of the FFN's bytes, at quality {}",
            100.0 * stats.decode.ffn_bytes_read / stats.decode.tokens /
                whole_ffn_bytes(model.plan().model),
            info(quality).name);
}

}  // namespace hearth
