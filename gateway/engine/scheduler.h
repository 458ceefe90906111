#pragma once

#include <list>
#include <vector>

#include "gateway/engine/step.h"
#include "gateway/engine/waiting_line.h"

namespace hearth {

// Decides what each step holds. Every sequence that is decoding gets its token, and prompts fill
// the rest. When the running sequences outgrow the KV cache, the latest gives up its pages and
// waits at the front of the line, so the earliest always finishes. Not thread-safe.
class Scheduler {
 public:
  struct Progress {
    size_t prompt_tokens = 0;  // And those of answers that were computed again.
    size_t generated_tokens = 0;
  };

  struct Policy {
    // Nothing decodes while a prompt is unfinished, so that a benchmark can time the two apart.
    bool prompts_first = false;
    bool sparse_prompts = false;  // Otherwise only decoding selects neurons.
    bool reuses_prefixes = false;
    size_t prompt_tokens_beside_decoding = SIZE_MAX;  // In one step, which decoding waits for.
    size_t max_waiting = 256;                         // Beside those that there is a place for.
  };

  struct State {
    size_t running = 0;
    size_t waiting = 0;
    size_t kv_pages = 0;                 // In all.
    size_t used_kv_pages = 0;            // By running sequences.
    size_t cached_kv_pages = 0;          // Kept only for their prefixes.
    uint64_t started_prompt_tokens = 0;  // A total, in which each prompt counts once.
    uint64_t cached_tokens = 0;          // The part of that total that was in the cache.
    uint64_t preemptions = 0;            // A total.
  };

  explicit Scheduler(const EngineLimits& limits) : Scheduler(limits, Policy()) {}
  Scheduler(const EngineLimits& limits, Policy policy)
      : limits_(limits), policy_(policy), cache_(limits) {}

  // Moves them in. It throws kExhausted at the first that a full queue has no room for. It may be
  // called between plan() and complete().
  void add(std::list<Sequence>& arrivals);

  State state() const;
  const Latencies& latencies() const { return latencies_; }

  // Drops what is cancelled and admits what fits. The step has no slices if there is no work.
  void plan(Step& step);

  // Gives the logits of the step last planned to its sequences' decoders. That may take long, and
  // add(), state() and latencies() may be called on another thread meanwhile.
  void decode(std::span<const float> logits);

  // Hands out what they made of it.
  Progress complete();

  // The workers are gone, and their KV cache with them.
  void abort_running(const Error& error);
  void abort_waiting(const Error& error) { waiting_.abort_all(error); }

 private:
  struct Planned {
    Sequence* sequence;
    size_t tokens;
    size_t outputs;
    Generation::Update update;
    std::optional<Error> error;
  };

  void preempt_and_admit();
  void plan_prompts(size_t room, Step& step);
  size_t add_slice(Sequence& sequence, size_t max_tokens, Step& step);
  std::span<const int32_t> reusable(std::span<const int32_t> prompt) const {
    return prompt.first(policy_.reuses_prefixes ? prompt.size() : 0);
  }
  void release(Sequence& sequence);
  void remove_ended();

  EngineLimits limits_;
  Policy policy_;
  SequenceCache cache_;
  WaitingLine waiting_;
  std::list<Sequence> running_;  // The earliest admitted first.
  std::vector<Planned> planned_;
  size_t spare_outputs_ = 0;  // Of the step being planned, beyond one for each sequence.
  uint64_t started_prompt_tokens_ = 0;
  uint64_t cached_tokens_ = 0;
  uint64_t preemptions_ = 0;
  Latencies latencies_;
};

}  // namespace hearth
