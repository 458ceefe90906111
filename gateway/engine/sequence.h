#pragma once

#include <memory>
#include <span>
#include <vector>

#include "common/base/clock.h"
#include "gateway/engine/decoder.h"
#include "gateway/engine/histogram.h"
#include "gateway/engine/limits.h"
#include "gateway/engine/sequence_cache.h"

namespace hearth {

// Of all requests, each counted as soon as it is known. An end token counts as a token.
struct Latencies {
  Histogram queue = Histogram::of_seconds();
  Histogram first_token = Histogram::of_seconds();  // With the time in the queue.
  Histogram between_tokens = Histogram::of_seconds();
};

// A request on its way through the engine. Not thread-safe.
class Sequence {
 public:
  // A request that cannot be served is bad input.
  Sequence(Request request, const EngineLimits& limits);

  // Only its latest token is left to compute, and it generated that.
  bool decodes() const { return computed >= prompt_length && computed + 1 == tokens.size(); }
  std::span<const int32_t> computed_prompt() const {
    return std::span(tokens).first(std::min(computed, prompt_length));
  }

  // Its work starts, or after a preemption starts again, with this much in the cache. Returns
  // whether this is the first time.
  bool start(size_t cached_tokens, Latencies& latencies);

  // Adds what its decoder made of a step, and tells the caller.
  void publish(Generation::Update update, Latencies& latencies);

  const RequestCost& cost() const { return cost_; }

  void abort(const Error& error);

  Decoder decoder;
  std::shared_ptr<Generation> generation;
  std::vector<int32_t> tokens;  // The prompt, and then what has been generated.
  size_t prompt_length;
  size_t system_tokens;
  size_t computed = 0;  // Tokens whose keys and values are in the cache.
  SequenceCache::Holding holding;
  std::string client;
  size_t tenant;
  std::pair<size_t, size_t>
      turn;  // In WaitingLine: its round, and its place among its tenant's there.
  bool ended;

 private:
  Stopwatch age_;
  bool started_ = false;
  RequestCost cost_;
};

}  // namespace hearth
