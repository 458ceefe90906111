#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace hearth {

// Hands out the numbers of a bounded pool of checkpoints: copies of a sequence's state at the end
// of a page, which is known by its serial. When the pool is full it gives up what is old and spares
// few tokens, by Young's GreedyDual rule. Forks count for more, so that a long chat does not push
// out the checkpoint after its system message. Not thread-safe.
class Checkpoints {
 public:
  // A long prompt has one about this often, and none counts as sparing more tokens.
  static constexpr size_t kInterval = 2048;

  struct Found {
    size_t pages;
    uint32_t number;
  };

  explicit Checkpoints(size_t count) : entries_(count) {}

  // The last one along a prompt's pages. All of them count as used.
  std::optional<Found> deepest(std::span<const uint64_t> pages);

  // One to write, unless all are being written. It is found again only after attach().
  std::optional<uint32_t> reserve();
  // With no page, it is free again. A fork is where prompts are expected to part.
  void attach(uint32_t number, std::optional<uint64_t> page, bool is_fork);

  void forget_all() { entries_.assign(entries_.size(), {}); }

 private:
  struct Entry {
    std::optional<uint64_t> page;
    bool reserved = false;
    bool is_fork = false;
    uint64_t worth = 0;
    uint64_t last_use = 0;
  };

  void use(Entry& entry, size_t spared_tokens);

  std::vector<Entry> entries_;
  uint64_t floor_ = 0;  // The worth of the last that was given up.
  uint64_t uses_ = 0;
};

}  // namespace hearth
