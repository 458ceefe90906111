#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "common/base/error.h"
#include "gateway/engine/constraint.h"
#include "gateway/engine/logprobs.h"
#include "gateway/engine/sampler.h"

namespace hearth {

// How the engine reaches a request's caller. Either may be empty. They are called on any thread,
// and never after Generation::cancel() has returned. They must be quick, and not call the engine.
struct CallerHooks {
  std::function<void()> wake;     // There is an update.
  std::function<bool()> is_gone;  // Asked before each step. True cancels the request.
};

struct Request {
  std::vector<int32_t> prompt;
  std::optional<size_t> max_tokens;
  SamplingOptions sampling;
  // Called on the engine's thread. An end token is not returned. If empty, no token ends it.
  std::function<bool(int32_t)> is_end;
  std::optional<size_t> logprobs;  // How many of the likeliest tokens to list with each new one.
  std::optional<size_t> prompt_logprobs;  // How many to list with each of the prompt's.
  std::string client;                     // Waiting requests take turns by this.
  CallerHooks hooks;
  size_t tenant = 0;          // Within a round, clients take turns by this.
  uint64_t prefix_scope = 0;  // Requests share prefixes only within one. It is below 2^63.
  size_t system_tokens = 0;   // So many first ones may start other conversations too.
  std::shared_ptr<Constraint> constraint;  // For this request alone. May be null.
};

enum class FinishReason { kStop, kLength };

// What a request has cost so far.
struct RequestCost {
  size_t cached_tokens = 0;    // Of the prompt, in whole pages that were not computed again.
  double queue_seconds = 0;    // From its arrival until its first step.
  double prefill_seconds = 0;  // From then until its prompt is computed.
  double decode_seconds = 0;   // From then on.
};

// Carries a request's tokens from the engine to its caller. The engine never waits for the
// caller, so a slow reader holds up nobody else. Thread-safe.
class Generation {
 public:
  struct Update {
    std::vector<int32_t> tokens;
    std::optional<FinishReason> finish;
    std::vector<TokenLogprobs> logprobs;         // If asked for, one for each of `tokens`,
    std::vector<TokenLogprobs> prompt_logprobs;  // and for the prompt's, from its second on.
    RequestCost cost;

    bool empty() const { return tokens.empty() && prompt_logprobs.empty() && !finish; }
  };

  explicit Generation(CallerHooks hooks) : hooks_(std::move(hooks)) {}

  // What is new, which at the timeout may be nothing. If the request failed, this throws once all
  // that came before the failure has been taken.
  Update wait(std::chrono::milliseconds timeout);

  void cancel();

  // The engine's side.
  bool cancelled();
  void add(Update update);
  void abort(const Error& error);

 private:
  void announce();

  std::mutex mutex_;
  std::condition_variable changed_;
  CallerHooks hooks_;
  Update pending_;
  std::optional<Error> error_;
  bool cancelled_ = false;
};

}  // namespace hearth
