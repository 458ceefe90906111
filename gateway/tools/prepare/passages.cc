#include "gateway/tools/prepare/passages.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "common/base/arithmetic.h"
#include "gateway/tools/prepare/prompts.h"

namespace hearth {
namespace {

// Enough passages to fill a batch and to give a spread, and none too short to have a context.
size_t passage_length(size_t tokens, size_t context) {
  return std::min({std::max(tokens / kMaxSequences, std::min<size_t>(64, tokens / 8)),
                   kLongestPassage, context});
}

Passage seed_tokens(const TextModel& text, const SeedPrompt& prompt) {
  if (prompt.kind != TextKind::kChat) return text.tokenizer.encode(prompt.text);
  try {
    return text.chat.encode(text.tokenizer, {{{"user", std::string(prompt.text)}}});
  } catch (const Error&) {  // It has no chat format that we can use.
    return text.tokenizer.encode(fmt::format("Question: {}\nAnswer:", prompt.text));
  }
}

}  // namespace

size_t count_tokens(std::span<const Passage> passages) {
  size_t count = 0;
  for (const Passage& passage : passages) count += passage.size();
  return count;
}

size_t sequence_length(const Model& model, size_t context) {
  return model.positions.present() ? context : std::min(context, kLongestPassage);
}

std::vector<Passage> join_passages(std::span<const Passage> passages, size_t length) {
  std::vector<Passage> joined;
  for (const Passage& passage : passages) {
    if (joined.empty() || joined.back().size() == length) joined.emplace_back();
    Passage& last = joined.back();
    last.insert(last.end(), passage.begin(),
                passage.begin() + std::min(passage.size(), length - last.size()));
  }
  return joined;
}

TokenizedText::TokenizedText(const Tokenizer& tokenizer, std::string_view text, size_t vocabulary)
    : tokens(tokenizer.encode(text, {.add_special = false})) {
  const std::vector<int32_t> plain = tokenizer.encode("a", {.add_special = false});
  opening = tokenizer.encode("a");
  opening.erase(std::search(opening.begin(), opening.end(), plain.begin(), plain.end()),
                opening.end());
  if (!tokens.empty()) check_prompt(passage(0, tokens.size()), {vocabulary, SIZE_MAX});
}

Passage TokenizedText::passage(size_t first, size_t count) const {
  Passage result = opening;
  const auto part = std::span(tokens).subspan(first, std::min(count, tokens.size() - first));
  result.insert(result.end(), part.begin(), part.end());
  return result;
}

void check_calibration(const TokenizedText& text, std::string_view name) {
  constexpr size_t kRun = 16;  // Ordinary prose and code seldom repeat this many tokens.
  constexpr size_t kMinKinds = 20;
  const std::vector<int32_t>& tokens = text.tokens;
  if (tokens.size() < kMinCalibrationTokens) {
    bad_input(
        "{} is too short to calibrate on: it has {} tokens, and at least {} are needed; give more "
        "text, or "
        "leave out --calibration",
        name, tokens.size(), kMinCalibrationTokens);
  }
  std::unordered_set<std::string_view> runs;
  const size_t count = tokens.size() / kRun;
  for (size_t first = 0; first < count * kRun; first += kRun) {
    runs.emplace(reinterpret_cast<const char*>(&tokens[first]), kRun * sizeof(int32_t));
  }
  // A run counts as new only where it first occurs, on or off the grid that it was sampled on.
  size_t fresh = 0;
  for (size_t first = 0; first + kRun <= tokens.size(); ++first) {
    const bool first_time =
        runs.erase({reinterpret_cast<const char*>(&tokens[first]), kRun * sizeof(int32_t)}) > 0;
    fresh += first_time && first % kRun == 0 ? 1 : 0;
  }
  const size_t kinds = std::set(tokens.begin(), tokens.end()).size();
  if (2 * fresh < count || kinds < kMinKinds) {
    bad_input(
        "{} is too repetitive to calibrate on: {}% of it repeats earlier text, and it has {} "
        "different "
        "tokens; give varied text, or leave out --calibration",
        name, 100 - 100 * fresh / count, kinds);
  }
}

std::vector<Passage> cut_passages(const TokenizedText& text, size_t tokens, size_t context) {
  tokens = std::min(tokens, text.tokens.size());
  const size_t length = passage_length(tokens, context - text.opening.size());
  const size_t count = tokens / length;
  std::vector<Passage> passages;
  Random random(1);
  for (size_t i = 0; i < count; ++i) {
    passages.push_back(text.passage(i * text.tokens.size() / count, length));
    std::swap(passages.back(), passages[random.next() % passages.size()]);
  }
  return passages;
}

void write_passages(StepRunner& runner, const Plan& plan, const TextModel& text, size_t tokens,
                    std::vector<Passage>& passages, FunctionRef<void(size_t tokens)> advance) {
  const size_t length = passage_length(tokens, plan.limits.context);
  std::list<Sequence> sequences;
  std::vector<std::pair<Passage, std::shared_ptr<Generation>>> batch;
  for (size_t due = count_tokens(passages); due < tokens && batch.size() < plan.limits.sequences;) {
    const size_t number = passages.size() + batch.size();
    Passage prompt = seed_tokens(text, seed_prompt(number));
    prompt.resize(std::min(prompt.size(), plan.limits.context / 2));
    const size_t written = std::max(length, prompt.size() + length / 2) - prompt.size();
    // Unsharpened, since real text surprises a model as much as its own plain samples do.
    const SamplingOptions sampling{.temperature = 1, .top_k = 1000, .top_p = 1, .seed = number};
    due += prompt.size() + written;
    sequences.emplace_back(Request{prompt, written, sampling}, plan.limits);
    batch.emplace_back(std::move(prompt), sequences.back().generation);
  }
  Scheduler scheduler(plan.limits);
  scheduler.add(sequences);
  Step step;
  for (scheduler.plan(step); !step.slices.empty(); scheduler.plan(step)) {
    scheduler.decode(runner.run(step).logits);
    const Scheduler::Progress progress = scheduler.complete();
    advance(progress.prompt_tokens + progress.generated_tokens);
  }
  for (auto& [passage, generation] : batch) {
    for (Generation::Update update; !update.finish;) {
      update = generation->wait({});
      passage.insert(passage.end(), update.tokens.begin(), update.tokens.end());
    }
    passages.push_back(std::move(passage));
  }
}

}  // namespace hearth
