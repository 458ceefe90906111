#pragma once

#include <list>
#include <memory>
#include <vector>

#include "gateway/engine/generation.h"
#include "gateway/engine/step.h"

namespace hearth {

struct EngineLimits {
  size_t vocabulary = 0;
  size_t context = 0;      // Tokens of one sequence, prompt and answer together.
  size_t sequences = 1;    // That run at once. The KV cache has room for a full context each.
  size_t step_tokens = 0;  // At least `sequences`.

  size_t kv_pages() const;
};

// A prompt that is empty, too long or outside the vocabulary is bad input.
void check_prompt(std::span<const int32_t> prompt, const EngineLimits& limits);

// A request on its way through the engine.
struct Sequence {
  // A request that cannot be served is bad input.
  Sequence(Request request, const EngineLimits& limits);

  std::shared_ptr<Generation> generation = std::make_shared<Generation>();
  std::vector<int32_t> tokens;  // The prompt, and then what has been generated.
  size_t prompt_length;
  size_t length_limit;
  std::function<bool(int32_t)> is_end;
  Sampler sampler;
  size_t computed = 0;  // Tokens whose keys and values are in the cache.
  std::vector<uint32_t> pages;
  bool ended = false;
};

// Decides what each step holds, and owns the KV pages. First come, first served: every sequence
// that is decoding gets its token, and prompts fill the rest of the step. Not thread-safe.
class Scheduler {
 public:
  struct Progress {
    size_t prompt_tokens = 0;
    size_t generated_tokens = 0;
  };

  struct Policy {
    // Nothing decodes while a prompt is unfinished, so that a benchmark can time the two apart.
    bool prompts_first = false;
    bool sparse_prompts = false;  // Otherwise only decoding selects neurons.
  };

  explicit Scheduler(const EngineLimits& limits) : Scheduler(limits, Policy()) {}
  Scheduler(const EngineLimits& limits, Policy policy);

  void add(std::list<Sequence>& arrivals) { waiting_.splice(waiting_.end(), arrivals); }
  size_t running() const { return running_.size(); }
  size_t waiting() const { return waiting_.size(); }
  size_t free_pages() const { return free_pages_.size(); }

  // Drops what is cancelled and admits what fits. The step has no slices if there is no work.
  void plan(Step& step);

  // Takes the logits of the step last planned, and hands out its tokens.
  Progress complete(std::span<const float> logits);

  void abort_running(const Error& error);
  void abort_waiting(const Error& error);

 private:
  struct Planned {
    Sequence* sequence;
    size_t tokens;
  };

  void add_slice(Sequence& sequence, size_t tokens, Step& step);
  void remove_ended();

  EngineLimits limits_;
  Policy policy_;
  std::list<Sequence> waiting_;
  std::list<Sequence> running_;
  std::vector<Planned> planned_;
  std::vector<uint32_t> free_pages_;  // A stack, so that pages that cost RAM already are reused.
};

}  // namespace hearth
