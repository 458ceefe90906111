#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace hearth {

// Hands out the KV cache's pages, and remembers which prompts they hold, as a tree of prefixes. A
// page that nobody holds keeps its content until it is needed for something else. Not thread-safe.
class KvPages {
 public:
  using Tokens = std::span<const int32_t>;

  // One sequence's pages.
  struct PageTable {
    uint64_t scope = 0;  // Each has a tree of its own.
    std::vector<uint32_t> pages;
    size_t listed = 0;  // The first of them, which are in the tree and are not written again.
    size_t epoch = 0;
  };

  explicit KvPages(size_t count);

  size_t size() const { return pages_.size(); }
  size_t cached() const { return unused_.size(); }
  size_t used() const { return size() - cached() - free_.size(); }

  // Starts an empty table with what is known of `prompt`, and returns how many tokens that is.
  size_t reuse(Tokens prompt, PageTable& table);

  // A page's *serial* names what it holds, and is never given out again.
  // Those of the full pages that reuse() would find.
  std::vector<uint64_t> find(Tokens prompt, uint64_t scope) const;
  // That of one of a table's pages, if it is in the tree.
  std::optional<uint64_t> serial(const PageTable& table, size_t index) const;

  // Until it has room for `tokens`. All page tables together must list no more pages than there
  // are.
  void extend(size_t tokens, PageTable& table);

  // Gives back the pages that so many tokens do not need. They must not be in the tree.
  void shrink(size_t tokens, PageTable& table);

  // Offers the full pages of `prompt`, which has been computed, to other sequences.
  void share(Tokens prompt, PageTable& table);

  // Empties the table. All of `prompt` is remembered, to the token.
  void release(Tokens prompt, PageTable& table);

  // What has been computed so far, by running sequences too, is never offered again.
  void forget_all();

 private:
  // The page before, or for a scope's first pages a negative number; and the page's tokens.
  using Key = std::pair<int64_t, std::vector<int32_t>>;
  using Tree = std::map<Key, uint32_t>;

  struct Page {
    size_t users = 0;
    std::optional<Tree::iterator> entry;
    uint64_t serial = 0;
    std::list<uint32_t>::iterator place;  // In unused_, with an entry and no users.
  };

  static Key next_key(Tokens prompt, const PageTable& table);
  size_t take_over(Key wanted, PageTable& table);
  void list_next(Tokens prompt, PageTable& table);
  void hold(uint32_t page);
  void drop(uint32_t page);
  void unlist(uint32_t page);

  std::vector<Page> pages_;
  Tree tree_;
  // The longest unused first. Whoever holds a page holds its parent, and drops that later, so a
  // page comes before its parent.
  std::list<uint32_t> unused_;
  std::vector<uint32_t> free_;  // A stack, so that pages that cost RAM already are reused.
  size_t epoch_ = 0;
  uint64_t serials_ = 0;
};

}  // namespace hearth
