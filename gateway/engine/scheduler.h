#pragma once

#include <list>
#include <vector>

#include "gateway/engine/drafter.h"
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
    size_t drafted_tokens = 0;
    size_t accepted_tokens = 0;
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

  // From here to decode(), which may take long, add(), state() and latencies() may be called on
  // another thread.

  // One for each slice of the step last planned. Only in a decode step do they have room.
  std::span<Draft> drafts() { return drafts_; }
  size_t spare_rows() const { return spare_outputs_; }
  // Appends their tokens to their slices.
  void add_drafts(Step& step);

  // Gives the step's logits to its sequences' decoders. Returns each slice's Draft::accepted.
  std::span<const size_t> decode(std::span<const float> logits);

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
    std::vector<int32_t> checked;  // Its last token, and then its draft.
  };

  void preempt_and_admit();
  void make_room_for_drafts(Step& step);
  bool awaits_twin(const Sequence& sequence) const;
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
  std::vector<Draft> drafts_;
  std::vector<size_t> accepted_;
  bool saw_damage_ = false;   // The step has logits that are not numbers.
  size_t spare_outputs_ = 0;  // Of the step being planned, beyond one for each sequence.
  uint64_t started_prompt_tokens_ = 0;
  uint64_t cached_tokens_ = 0;
  uint64_t preemptions_ = 0;
  Latencies latencies_;
};

}  // namespace hearth
