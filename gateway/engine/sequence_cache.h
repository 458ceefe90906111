#pragma once

#include <array>

#include "gateway/engine/checkpoints.h"
#include "gateway/engine/kv_pages.h"
#include "gateway/engine/limits.h"
#include "gateway/engine/step.h"

namespace hearth {

// Hands out all that a sequence keeps in the GPU worker: KV pages, and a slot for its other state.
// That state cannot be cut back, so a model that has any resumes a prompt only at a checkpoint, and
// this decides where those are made. Not thread-safe.
class SequenceCache {
 public:
  using Tokens = std::span<const int32_t>;

  // What one sequence has of it.
  struct Holding {
    KvPages::PageTable table;
    std::optional<uint32_t> slot;           // From start() until release().
    std::optional<uint32_t> restore, save;  // For its next slice, and of its last.
    std::array<size_t, 3> landmarks{};      // Positions that deserve a checkpoint, ascending.
    size_t last_checkpoint = 0;
    size_t accepted = 0;  // Of its last slice's tentative tokens.
  };

  // A prompt, as far as others may reuse it. It is empty if they may not.
  struct Prompt {
    Tokens tokens;
    size_t skippable = 0;      // So many need no logits.
    size_t system_tokens = 0;  // See Request.
  };

  explicit SequenceCache(const EngineLimits& limits);

  const KvPages& pages() const { return pages_; }

  // For one of at most limits.sequences. Returns how many of its tokens are known already.
  size_t start(const Prompt& prompt, Holding& holding);

  // Makes room for a slice, and fills in where its state lies. It may drop some of the last tokens.
  void place(Slice& slice, Holding& holding);

  // Gives a slice pages for so many more tokens. The others' must leave enough.
  void make_room(size_t tokens, Slice& slice, Holding& holding);
  // After the step: the sequence has `computed` tokens, of which the last few were its draft's.
  void accept(size_t computed, size_t accepted, Holding& holding);

  // After that slice has run. `prompt` is the part of Prompt::tokens that has been computed.
  void share(Tokens prompt, Holding& holding);
  void release(Tokens prompt, Holding& holding);

  // What has been computed so far, by running sequences too, is never offered again.
  void forget_all();

 private:
  static std::optional<size_t> checkpoint_within(size_t first, size_t end, const Holding& holding);

  bool has_state_;
  KvPages pages_;
  Checkpoints checkpoints_;
  std::vector<uint32_t> free_slots_;  // A stack, so that those that cost RAM already are reused.
};

}  // namespace hearth
