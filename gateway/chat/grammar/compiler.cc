#include "gateway/chat/grammar/compiler.h"

#include <sys/resource.h>
#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <ctime>
#include <future>
#include <list>
#include <mutex>
#include <semaphore>

#include "common/base/digest.h"
#include "gateway/chat/channels.h"
#include "gateway/chat/grammar/limited_process.h"

// xgrammar calls these. Its warnings quote the request, so they stay out of the log.
namespace xgrammar {

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/,
                               const std::string& message) {
  throw hearth::Error(hearth::ErrorCode::kBadInput, message);
}
void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/,
                    const std::string& /*message*/) {}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

}  // namespace xgrammar

namespace hearth {
namespace {

constexpr ProcessLimits kLimits{std::chrono::seconds(10), std::chrono::seconds(120),
                                size_t{1} << 30};
constexpr size_t kCacheBytes = size_t{256} << 20;
constexpr size_t kCacheEntries = 256;

double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

// xgrammar's classes of characters take surrogates and overlong forms, which are not UTF-8.
bool may_follow(unsigned char first, unsigned char second) {
  switch (first) {
    case 0xE0: return second >= 0xA0;
    case 0xED: return second < 0xA0;
    case 0xF0: return second >= 0x90;
    case 0xF4: return second < 0x90;
    default: return true;
  }
}

bool can_be_utf8(std::string_view bytes) {
  return std::ranges::none_of(
             bytes,
             [](unsigned char byte) { return byte == 0xC0 || byte == 0xC1 || byte > 0xF4; }) &&
         std::ranges::adjacent_find(bytes, std::not_fn(may_follow)) == bytes.end();
}

class Matcher final : public Constraint {
 public:
  explicit Matcher(const xgrammar::CompiledGrammar& grammar)
      : matcher_(grammar), tokens_(grammar.GetTokenizerInfo()) {}

  bool allowed(std::span<uint32_t> bitmask) override {
    auto words = static_cast<int64_t>(bitmask.size());
    DLTensor tensor{.data = bitmask.data(),
                    .device = {kDLCPU, 0},
                    .ndim = 1,
                    .dtype = xgrammar::GetBitmaskDLType(),
                    .shape = &words};
    timed([&] { matcher_.FillNextTokenBitmask(&tensor); });
    const std::vector<std::string>& spellings = tokens_.GetDecodedVocab();
    for (size_t id = 0; last_byte_ >= 0xE0 && id < spellings.size(); ++id) {
      if (!may_follow(last_byte_, spellings[id][0])) bitmask[id / 32] &= ~(1U << id % 32);
    }
    if (std::ranges::any_of(bitmask, [](uint32_t word) { return word != 0; })) return true;
    if (matcher_.IsCompleted()) return false;
    throw ConstraintFailure(
        "no token of this model can continue the answer as its grammar demands");
  }

  void accept(int32_t token) override {
    bool fits = false;
    timed([&] { fits = matcher_.AcceptToken(token); });
    if (!fits) throw ConstraintFailure("the grammar refused a token that it had allowed");
    last_byte_ = tokens_.GetDecodedVocab()[token].back();
    seconds_left_ = std::min(seconds_left_ + kSecondsPerToken, kMaxSeconds);
  }

 private:
  // All requests wait while it runs, and an ambiguous grammar can take ever longer.
  static constexpr double kSecondsPerToken = 0.1, kMaxSeconds = 2;

  void timed(FunctionRef<void()> work) {
    const double start = thread_seconds();
    try {
      work();
    } catch (const std::exception& error) {
      throw ConstraintFailure(error.what());
    }
    seconds_left_ -= thread_seconds() - start;
    if (seconds_left_ < 0)
      throw ConstraintFailure("the grammar is too slow to follow; make it less ambiguous");
  }

  xgrammar::GrammarMatcher matcher_;
  xgrammar::TokenizerInfo tokens_;
  unsigned char last_byte_ = 0;
  double seconds_left_ = kMaxSeconds;
};

// xgrammar never allows a token that has no text.
xgrammar::TokenizerInfo describe_tokens(const TextModel& text, size_t logits) {
  std::vector<std::string> spellings(std::min(text.tokenizer.size(), logits));
  std::vector<int32_t> ends;
  for (TokenId id = 0; id < std::ssize(spellings); ++id) {
    const std::string_view name = text.tokenizer.control_name(id);
    if (text.tokenizer.is_end(id)) ends.push_back(id);
    if (text.has_channels && is_channel_marker(name)) {
      spellings[id] = kMarkerSign + std::string(name);
    } else if (can_be_utf8(text.spelling(id)) &&
               (!text.has_channels ||
                text.spelling(id).find(kMarkerSign) == std::string_view::npos)) {
      spellings[id] = text.spelling(id);
    }
  }
  return {spellings, xgrammar::VocabType::RAW, static_cast<int>(logits), ends};
}

// The tokens that a state allows are found when an answer first reaches it. For all states at once,
// a few dozen tools take many seconds and gigabytes.
xgrammar::GrammarCompiler make_compiler(const xgrammar::TokenizerInfo& tokens) {
  return {tokens, 1, true, kCacheBytes, true};
}

// Where the workers have every core, a small grammar still gets a tenth of one, and a large one
// waits for what they leave.
void yield_to_workers(size_t grammar_bytes) {
  constexpr size_t kSmallBytes = size_t{64} << 10;
  setpriority(PRIO_PROCESS, 0,
              getpriority(PRIO_PROCESS, 0) + (grammar_bytes <= kSmallBytes ? 10 : 19));
}

}  // namespace

struct CachedGrammar final : CompiledGrammar {
  CachedGrammar(std::string name, const xgrammar::CompiledGrammar& compiled)
      : digest(std::move(name)), grammar(compiled) {}

  std::shared_ptr<Constraint> start() const override { return std::make_shared<Matcher>(grammar); }

  std::string digest;
  xgrammar::CompiledGrammar grammar;
};

struct GrammarCompiler::State {
  const xgrammar::TokenizerInfo& tokens() {
    std::call_once(described, [this] {
      description = describe_tokens(text, logits);
      compiler = make_compiler(description);
    });
    return description;
  }

  // A grammar grows as it is used, so each is measured again.
  void keep(std::shared_ptr<const CachedGrammar> grammar) {
    const std::lock_guard lock(mutex);
    cache.push_front(std::move(grammar));
    size_t bytes = 0, count = 0;
    cache.remove_if([&](const auto& kept) {
      return ++count > kCacheEntries || (bytes += kept->grammar.MemorySizeBytes()) > kCacheBytes;
    });
  }

  const TextModel& text;
  size_t logits;
  std::once_flag described;
  xgrammar::TokenizerInfo description{xgrammar::NullObj()};
  xgrammar::GrammarCompiler compiler{xgrammar::NullObj()};  // Its grammars share what they find.
  std::counting_semaphore<kMaxAtOnce> turns{kMaxAtOnce};

  std::mutex mutex;                                       // Guards the rest.
  std::list<std::shared_ptr<const CachedGrammar>> cache;  // The latest used first.
};

GrammarCompiler::GrammarCompiler(const TextModel& text, size_t logits)
    : state_(new State{text, logits}) {}
GrammarCompiler::~GrammarCompiler() = default;

std::shared_ptr<const CompiledGrammar> GrammarCompiler::find(const std::string& grammar) {
  const std::string digest = Digest().add(grammar).finish();
  const std::lock_guard lock(state_->mutex);
  auto& cache = state_->cache;
  const auto found = std::ranges::find(cache, digest, &CachedGrammar::digest);
  if (found == cache.end()) return nullptr;
  cache.splice(cache.begin(), cache, found);
  return *found;
}

std::shared_ptr<const CompiledGrammar> GrammarCompiler::compile(
    const std::string& grammar, const std::function<bool()>& is_gone) {
  if (auto known = find(grammar)) return known;
  const auto has_left = [&] { return is_gone && is_gone(); };
  while (!state_->turns.try_acquire_for(std::chrono::milliseconds(50))) {
    if (has_left()) fail(ErrorCode::kCancelled, "the call was cancelled");
  }
  const std::shared_ptr<State> turn(state_.get(), [](State* state) { state->turns.release(); });
  if (auto known = find(grammar)) return known;
  const xgrammar::TokenizerInfo& tokens = state_->tokens();
  // A thread cannot raise its priority again, so this has one of its own.
  const auto work = [&] {
    yield_to_workers(grammar.size());
    // Nothing can stop a compiler in this process, so it gets only what another has finished.
    run_limited([&] { make_compiler(tokens).CompileStructuralTag(grammar); }, kLimits,
                "the schema or grammar", has_left);
    return state_->compiler.CompileStructuralTag(grammar);
  };
  auto result = std::make_shared<const CachedGrammar>(Digest().add(grammar).finish(),
                                                      std::async(std::launch::async, work).get());
  state_->keep(result);
  return result;
}

}  // namespace hearth
